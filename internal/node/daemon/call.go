package daemon

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/acctd/acctd/internal/node/wire"
)

const (
	// replyTimeout is how long a client may take to read a reply. Its user may be reading in a pager.
	replyTimeout = 5 * time.Minute
	// rowBatchBytes is how much of a stream is collected before it is sent.
	rowBatchBytes = 32 << 10
)

// errGaveUp refuses a request whose client has hung up, and so would never learn what was begun for it.
var errGaveUp = errors.New("the client has stopped waiting")

// call is one request, and the means to answer it.
type call struct {
	conn     *wire.Conn
	peer     wire.Peer
	line     []byte
	fds      wire.Descriptors // closed after the reply
	turn     turn
	deadline time.Time // for the client to read the rows, if that is sooner than usual

	rows   []byte   // of a stream, not yet sent
	attach *os.File // sent with the reply, then closed
	undo   func()   // runs if the reply could not be sent; the client then takes the request as refused
}

// decode reads the request's own keys.
func (c *call) decode(into any) error { return wire.Decode(c.line, into) }

// row sends one line of a stream. After each batch of them, other requests get their turn.
func (c *call) row(value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.rows = append(c.rows, wire.RowPrefix...)
	c.rows = append(c.rows, text...)
	c.rows = append(c.rows, "}\n"...)
	if len(c.rows) < rowBatchBytes {
		return nil
	}
	if err := c.send(nil); err != nil {
		return err
	}
	return c.turn.resume()
}

// send sends the rows that wait, and then line. It ends the turn, since the client may be slow to read.
func (c *call) send(line []byte, fds ...int) error {
	c.turn.end()
	_ = c.conn.SetWriteDeadline(cmp.Or(c.deadline, time.Now().Add(replyTimeout)))
	err := c.conn.WriteLine(append(c.rows, line...), fds...)
	c.rows = c.rows[:0]
	return err
}

// reply ends the call, with the keys of body or else with a failure.
func (c *call) reply(body any, failure error) error {
	if failure != nil {
		body = nil
	}
	var fds []int
	if c.attach != nil {
		defer c.attach.Close()
		fds = []int{int(c.attach.Fd())}
	}
	line, err := wire.Line(replyHead(failure), body)
	if err == nil {
		err = c.send(line, fds...)
	}
	if err != nil && c.undo != nil {
		c.undo()
	}
	return err
}

// replyHead returns the keys that tell a success, or a failure and its reason.
func replyHead(failure error) wire.Reply {
	if failure == nil {
		return wire.Reply{OK: true}
	}
	return wire.Reply{Error: &wire.Error{Code: cmp.Or(wire.CodeOf(failure), wire.Failed), Message: failure.Error()}}
}
