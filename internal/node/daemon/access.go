package daemon

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/internal/node/wire"
)

// readsAll reports whether the caller may read other users' records.
func (s *Server) readsAll(c *call) bool {
	if c.peer.UID == 0 || int(c.peer.UID) == os.Geteuid() {
		return true
	}
	operators := s.rules.Load().OperatorGIDs
	if len(operators) == 0 {
		return false
	}
	groups, _ := c.conn.PeerGroups() // without them the primary group must do
	return slices.ContainsFunc(append(groups, c.peer.GID), func(gid uint32) bool { return slices.Contains(operators, gid) })
}

// named returns the pid behind the call's descriptor number n, or else the pid that was given.
// A pidfd means the same process in every PID namespace.
func (c *call) named(n int, given int) (int, error) {
	if n >= len(c.fds) {
		return given, nil
	}
	info, err := procfile.Read("self/fdinfo/" + strconv.Itoa(c.fds[n]))
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(procfile.Value(info, "Pid"))
	if err != nil {
		return 0, wire.Errorf(wire.BadRequest, "descriptor %d is not a pidfd", n+1)
	}
	return cmp.Or(pid, -1), nil // -1 once it has been reaped, and 0 if we cannot see it
}

// waitingProcess returns the process that the caller hands over, which must be the caller's own
// child or the caller itself.
func (c *call) waitingProcess(givenPID int) (gather.Process, error) {
	pid, err := c.named(0, givenPID)
	if err != nil {
		return gather.Process{}, err
	}
	process, parent, err := c.ownProcess(pid)
	if err == nil && pid != c.peer.PID && parent != c.peer.PID {
		err = wire.Errorf(wire.Denied, "process %d is not the caller's child", pid)
	}
	if err == nil && len(c.fds) > 0 && unix.PidfdSendSignal(c.fds[0], 0, nil, 0) != nil {
		err = wire.Errorf(wire.NotFound, "process %d has ended", pid) // and what we read may be another's
	}
	return process, err
}

// caller returns the process that made the connection. If that has died and passed the connection
// on, its pid may be somebody else's by now.
func (c *call) caller() (gather.Process, error) {
	process, _, err := c.ownProcess(c.peer.PID)
	return process, err
}

// ownProcess refuses a process that has any uid but the caller's, as one that runs sudo has.
func (c *call) ownProcess(pid int) (process gather.Process, parent int, err error) {
	process = gather.ProcessNow(pid)
	status, err := procfile.Read(strconv.Itoa(pid) + "/status")
	uid := strconv.FormatUint(uint64(c.peer.UID), 10)
	foreign := c.peer.UID != 0 && procfile.Value(status, "Uid") != strings.Join([]string{uid, uid, uid, uid}, "\t")
	if err != nil || foreign || procfile.Value(status, "Tgid") != strconv.Itoa(pid) {
		return gather.Process{}, 0, wire.Errorf(wire.Denied, "uid %d has no process %d that the daemon can see", c.peer.UID, pid)
	}
	parent, err = strconv.Atoi(procfile.Value(status, "PPid"))
	return process, parent, err
}
