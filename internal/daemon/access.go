package daemon

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/daemon/wire"
	"github.com/acctd/acctd/internal/procfile"
	"github.com/acctd/acctd/record"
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
	if n >= len(c.files) {
		return given, nil
	}
	info, err := procfile.Read("self/fdinfo/" + strconv.Itoa(int(c.files[n].Fd())))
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
	if err == nil && len(c.files) > 0 && unix.PidfdSendSignal(int(c.files[0].Fd()), 0, nil, 0) != nil {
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

// claim returns a step's description from what its caller says and what the daemon knows.
func (s *Server) claim(c *call, origin record.Origin, key record.StepKey, request record.Request) (gather.StepSpec, error) {
	key.UID, key.Origin, key.Attempt, key.Step = c.peer.UID, origin, cmp.Or(key.Attempt, 1), cmp.Or(key.Step, "0")
	err := cmp.Or(record.CheckID("job id", key.Job), record.CheckID("step id", key.Step), record.CheckID("run", cmp.Or(key.Run, "1")))
	if key.Attempt < 1 || key.Attempt > math.MaxInt32 {
		err = fmt.Errorf("attempt %d must be from 1 to %d", key.Attempt, math.MaxInt32)
	}
	if min(request.MemLimitBytes.Or(0), request.TimeLimitMS.Or(0), request.CPUs.Or(0)) < 0 {
		err = fmt.Errorf("a limit is negative")
	}
	for _, text := range []string{request.Name, request.JobName, request.JobRaw, request.Account, request.Partition} {
		if len(text) > 3*wire.MaxText { // JSON makes three bytes of each that is not UTF-8
			err = fmt.Errorf("%.20q is longer than %d bytes", text, wire.MaxText)
		}
	}
	if err != nil {
		return gather.StepSpec{}, wire.Errorf(wire.BadRequest, "%v", err)
	}
	request.User = s.users.name(c.peer.UID)
	return gather.StepSpec{StepKey: key, Request: request}, nil
}

func checkRank(rank record.Int) error {
	if n := rank.Or(0); n < 0 || n > math.MaxInt32 {
		return wire.Errorf(wire.BadRequest, "rank %d must be from 0 to %d", n, math.MaxInt32)
	}
	return nil
}

// userNames remembers the names behind uids.
type userNames struct{ byUID sync.Map }

func (u *userNames) name(uid uint32) string {
	if name, ok := u.byUID.Load(uid); ok {
		return name.(string)
	}
	name := ""
	if account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		name = account.Username
	}
	u.byUID.Store(uid, name)
	return name
}

// lookupGroup returns the gid that operator_group means, if it is set.
func lookupGroup(name string) ([]uint32, error) {
	if name == "" {
		return nil, nil
	}
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("operator_group: /etc/group has no group %q; for one from LDAP, give its number", name)
	}
	return []uint32{uint32(gid)}, nil
}
