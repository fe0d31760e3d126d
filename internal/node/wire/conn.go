// Package wire is the daemon's socket protocol: its framing and its messages.
// docs/internals/protocol.md describes it for the authors of clients.
package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// MaxFiles is the most descriptors that one line can carry.
const MaxFiles = 4

// usualReads is more reads than the longest request needs, if it was sent in one piece.
const usualReads = 16

// Conn reads and writes lines, and the descriptors that travel with them.
type Conn struct {
	*net.UnixConn
	// WhileTrickling, if set, is called before each read for a line that has already taken many.
	WhileTrickling func()

	maxLine int
	buffer  []byte // what has been read; buffer[taken:] is still to be returned
	taken   int
	files   Descriptors // those of the next line to be returned
	later   Descriptors // those of the last line in the buffer, while other lines come before it
}

// NewConn returns a Conn that refuses to read a line of more than maxLine bytes.
func NewConn(conn *net.UnixConn, maxLine int) *Conn { return &Conn{UnixConn: conn, maxLine: maxLine} }

// Files is the descriptors that came with a line.
type Files []*os.File

// Close closes them all.
func (f Files) Close() {
	for _, file := range f {
		_ = file.Close()
	}
}

// Descriptors is [Files] from a sender who is not trusted. They stay plain numbers because package os
// would add them to the runtime's poller. That asks their file system, and one that the sender serves
// through FUSE could then block all of the process's I/O.
type Descriptors []int

// Close closes them all.
func (d Descriptors) Close() {
	for _, fd := range d {
		_ = unix.Close(fd)
	}
}

// ReadLine is [Conn.ReadRequest] for a client, which trusts the daemon.
func (c *Conn) ReadLine() (line []byte, files Files, err error) {
	line, fds, err := c.ReadRequest()
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "passed descriptor"))
	}
	return line, files, err
}

// ReadRequest returns the next line, which is valid until the next call, and its descriptors, which
// the caller must close. A line that breaks a limit gives an [*Error], and no more can be read.
func (c *Conn) ReadRequest() ([]byte, Descriptors, error) {
	for searched, reads := 0, 0; ; reads++ {
		unread := c.buffer[c.taken:]
		end := bytes.IndexByte(unread[searched:], '\n')
		length := searched + end
		if end >= 0 && length <= c.maxLine {
			c.taken += length + 1
			files := c.files
			c.files = nil
			c.assignDescriptors()
			return unread[:length], files, nil
		}
		if len(unread) > c.maxLine {
			return nil, nil, Errorf(Limit, "a line is longer than %d bytes", c.maxLine)
		}
		searched = len(unread)
		if reads >= usualReads && c.WhileTrickling != nil {
			c.WhileTrickling()
		}
		if err := c.fill(); err != nil {
			return nil, nil, err
		}
	}
}

// assignDescriptors gives the waiting descriptors to the next line, if that is the last in the buffer.
// They belong to the last line, because the kernel ends a read within the message that carried them.
func (c *Conn) assignDescriptors() {
	if len(c.later) > 0 && bytes.IndexByte(c.buffer[c.taken:len(c.buffer)-1], '\n') < 0 {
		c.files = append(c.files, c.later...)
		c.later = nil
	}
}

// fill reads once from the socket, after it has dropped the lines that were returned.
func (c *Conn) fill() error {
	if c.taken > 0 {
		c.buffer = c.buffer[:copy(c.buffer, c.buffer[c.taken:])]
		c.taken = 0
	}
	c.buffer = slices.Grow(c.buffer, min(max(1024, c.maxLine/1024), 64<<10))
	control := make([]byte, unix.CmsgSpace(4*MaxFiles))
	n, controlBytes, flags, _, err := c.ReadMsgUnix(c.buffer[len(c.buffer):cap(c.buffer)], control)
	if err != nil {
		return err
	}
	c.buffer = c.buffer[:len(c.buffer)+n]
	messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]) // the kernel wrote them
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		c.later = append(c.later, fds...)
	}
	if n == 0 {
		return io.EOF
	}
	c.assignDescriptors()
	if flags&unix.MSG_CTRUNC != 0 || len(c.files) > MaxFiles {
		return Errorf(Limit, "a line carries more than %d descriptors, or more than this process may open", MaxFiles)
	}
	return nil
}

// WriteLine sends a line, which must end in a newline, with the given descriptors.
func (c *Conn) WriteLine(line []byte, fds ...int) error {
	if len(fds) > 0 {
		sent, _, err := c.WriteMsgUnix(line, unix.UnixRights(fds...), nil)
		if err != nil || sent == len(line) {
			return err
		}
		line = line[sent:]
	}
	_, err := c.Write(line)
	return err
}

// Close closes the connection and the descriptors that no line has claimed. Only the goroutine that
// reads may call it.
func (c *Conn) Close() error {
	c.files.Close()
	c.later.Close()
	c.files, c.later = nil, nil
	return c.UnixConn.Close()
}

// Peer is the process at the other end of a connection, as it was when it connected or listened.
type Peer struct {
	PID      int // 0 if it is outside our PID namespace
	UID, GID uint32
}

// Peer asks the kernel who is at the other end.
func (c *Conn) Peer() (peer Peer, err error) {
	err = c.control(func(fd int) (err error) {
		peer, err = PeerOf(fd)
		return err
	})
	return peer, err
}

// PeerOf is [Conn.Peer] for the descriptor of a connection.
func PeerOf(fd int) (Peer, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return Peer{}, err
	}
	return Peer{int(cred.Pid), cred.Uid, cred.Gid}, nil
}

// HungUp reports whether the other end has closed the connection.
func (c *Conn) HungUp() bool {
	var state [1]unix.PollFd
	err := c.control(func(fd int) error {
		state[0].Fd = int32(fd)
		_, err := unix.Poll(state[:], 0)
		return err
	})
	return err == nil && state[0].Revents&unix.POLLHUP != 0
}

func (c *Conn) control(use func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}
