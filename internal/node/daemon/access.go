package daemon

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/pidspace"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/internal/node/view"
	"github.com/acctd/acctd/internal/node/wire"
)

// rules says who may do what, and how much of it. Root is bound by none of the limits.
type rules struct {
	private               bool     // only root and the collector's own user may connect
	operatorGIDs          []uint32 // members may read everybody's records
	maxConnectionsPerUser int
	maxTasksPerUser       int
}

// access holds the rules that are in force, which a reload replaces.
type access struct{ rules atomic.Pointer[rules] }

func (a *access) current() *rules { return a.rules.Load() }

func (a *access) set(r rules) { a.rules.Store(&r) }

// checkConnect refuses a peer that may not use the socket at all.
func (r *rules) checkConnect(peer wire.Peer) error {
	if r.private && peer.UID != 0 && int(peer.UID) != os.Geteuid() {
		return wire.Errorf(wire.Denied, "this socket serves only uid %d", os.Geteuid())
	}
	return nil
}

// caller returns the user and the groups with which the connection was made.
func (c *call) caller() view.Caller {
	groups, _ := c.conn.PeerGroups() // without them the primary group must do
	return view.Caller{UID: c.peer.UID, GIDs: append(groups, c.peer.GID), WhileWaiting: c.turn.pause}
}

// callerProcess returns the process that made the connection. It checks the owner, because that
// process may have passed the connection on and died, and its pid may be somebody else's by now.
func (c *call) callerProcess() (gather.Process, error) {
	process, _, err := c.ownProcess(c.peer.PID)
	return process, err
}

// waitingProcess returns the process that the caller hands over, which must be the caller's own
// child or the caller itself. It is named by the call's first descriptor, or else by givenPID.
func (c *call) waitingProcess(givenPID int) (gather.Process, error) {
	pid, err := c.namedPID(0, givenPID, pidspace.Children)
	if err != nil {
		return gather.Process{}, err
	}
	process, parent, err := c.ownProcess(pid)
	if err != nil {
		return gather.Process{}, err
	}
	if pid != c.peer.PID && parent != c.peer.PID {
		return gather.Process{}, wire.Errorf(wire.Denied, "process %d is not the caller's child", pid)
	}
	// If the process has ended meanwhile, what we read under its pid may be another's.
	if len(c.fds) > 0 && unix.PidfdSendSignal(c.fds[0], 0, nil, 0) != nil {
		return gather.Process{}, wire.Errorf(wire.NotFound, "process %d has ended", pid)
	}
	return process, nil
}

// namedPID returns our pid for the process behind the call's pidfd number n, or for givenPID if the call has
// no such descriptor. Unlike a pid, a pidfd means the same process in every PID namespace. The result is -1
// if that process has been reaped, or is in a namespace that we cannot see.
func (c *call) namedPID(n int, givenPID int, among pidspace.Relatives) (int, error) {
	if n >= len(c.fds) {
		return pidspace.Translator(c.peer.PID, among)(givenPID), nil
	}
	info, err := procfile.Read("self/fdinfo/" + strconv.Itoa(c.fds[n]))
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(procfile.Value(info, "Pid"))
	if err != nil {
		return 0, wire.Errorf(wire.BadRequest, "descriptor %d is not a pidfd", n+1)
	}
	return cmp.Or(pid, -1), nil
}

// ownProcess returns a process of the caller's, and its parent's pid. It refuses a thread, and a
// process that has any uid but the caller's, as one that runs sudo has.
func (c *call) ownProcess(pid int) (process gather.Process, parent int, err error) {
	process = gather.ProcessNow(pid)
	status, err := procfile.Read(strconv.Itoa(pid) + "/status")
	uid := strconv.FormatUint(uint64(c.peer.UID), 10)
	foreign := c.peer.UID != 0 && procfile.Value(status, "Uid") != strings.Join([]string{uid, uid, uid, uid}, "\t")
	if err != nil || foreign || procfile.Value(status, "Tgid") != strconv.Itoa(pid) {
		err := wire.Errorf(wire.Denied, "uid %d has no process %d that the daemon can see", c.peer.UID, pid)
		return gather.Process{}, 0, err
	}
	parent, err = strconv.Atoi(procfile.Value(status, "PPid"))
	return process, parent, err
}
