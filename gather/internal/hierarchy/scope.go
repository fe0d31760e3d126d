package hierarchy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const scopeTimeout = 10 * time.Second

// enterScope asks systemd to move this process into a new, delegated scope.
func (l Layout) enterScope(ctx context.Context, home Dir) error {
	for _, name := range []string{"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "FLUX_ENCLOSING_ID"} {
		if os.Getenv(name) != "" {
			return fmt.Errorf("it would leave the scheduler's job in %s", name)
		}
	}
	homeMount, _ := l.mountOf(home.Path)
	top := homeMount.point
	uid := os.Geteuid()
	socket := fmt.Sprintf("/run/user/%d/systemd/private", uid)
	destination := filepath.Join(top, fmt.Sprintf("user.slice/user-%d.slice/user@%d.service/app.slice", uid, uid))
	if uid == 0 {
		socket, destination = "/run/systemd/private", enclosingSlice(top, home.Path)
	}
	if _, err := os.Stat(socket); err != nil {
		return errors.New("no systemd manager runs for this user")
	}
	maxTasks, err := limitsLeft(home.Path, destination)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, scopeTimeout)
	defer cancel()
	conn, err := systemd.NewConnection(func() (*dbus.Conn, error) { return dialManager(ctx, socket) })
	if err != nil {
		return err
	}
	defer conn.Close()
	unit := "acctd-" + strings.ToLower(rand.Text()[:12]) + ".scope"
	properties := []systemd.Property{
		systemd.PropDescription("Tasks under acctd"),
		systemd.PropPids(uint32(os.Getpid())),
		systemd.PropSlice(filepath.Base(destination)),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(maxTasks)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	// From version 253 systemd stops a whole scope after an OOM kill unless told not to. Earlier ones
	// never do, and refuse the property.
	spare := systemd.Property{Name: "OOMPolicy", Value: dbus.MakeVariant("continue")}
	if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", append(properties, spare), nil); err != nil {
		if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", properties, nil); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		if now, _ := l.v2MemoryHome(); filepath.Base(now.Path) == unit {
			return nil
		}
		time.Sleep(2 * time.Millisecond)
	}
	return fmt.Errorf("systemd did not start %s within %v", unit, scopeTimeout)
}

// dialManager uses systemd's private socket. Looking for a session bus could launch one.
func dialManager(ctx context.Context, socket string) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// enclosingSlice returns the innermost slice of the system manager that holds path.
func enclosingSlice(top, path string) string {
	rest, _ := below(path, top)
	slice := top
	for name := range strings.SplitSeq(strings.TrimPrefix(rest, "/"), "/") {
		if !strings.HasSuffix(name, ".slice") {
			break
		}
		slice = filepath.Join(slice, name)
	}
	if slice == top {
		return filepath.Join(top, "system.slice")
	}
	return slice
}

// limitsLeft fails if a move from one cgroup to below another would escape a limit. Nearly every
// systemd unit limits its number of tasks, so that limit is returned, to be carried along.
func limitsLeft(from, to string) (maxTasks uint64, err error) {
	maxTasks = math.MaxUint64
	for ; ; from = filepath.Dir(from) {
		if _, shared := below(to, from); shared {
			return maxTasks, nil
		}
		for _, name := range []string{"memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "cpuset.mems", "io.max", "pids.max"} {
			text, _ := os.ReadFile(filepath.Join(from, name))
			fields := strings.Fields(string(text))
			if len(fields) == 0 || fields[0] == "max" {
				continue
			}
			n, err := strconv.ParseUint(fields[0], 10, 64)
			if name != "pids.max" || err != nil {
				return 0, fmt.Errorf("it would escape the limit in %s", filepath.Join(from, name))
			}
			maxTasks = min(maxTasks, n)
		}
	}
}
