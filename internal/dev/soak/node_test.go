//go:build soak

package soak

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// node is a daemon with a disk of its own and two real sinks.
type node struct {
	t               *testing.T
	acctd, workload string
	env             []string
	scratch, state  string
	sql             *testenv.SQL
	influx          *testenv.Influx
	log             *os.File
	daemon          *exec.Cmd
	kills           int
	cgroupsBefore   uint64
}

func startNode(t *testing.T) *node {
	init, _ := os.ReadFile("/proc/1/cmdline")
	if !strings.Contains(string(init), "cgroup-box") {
		t.Fatal("the soak mounts filesystems: run it through scripts/soak")
	}
	n := &node{t: t, acctd: testenv.Acctd(t), workload: testenv.Workload(t), scratch: t.TempDir(), state: t.TempDir()}
	n.must(unix.Mount("tmpfs", n.state, "tmpfs", 0, "size=1g"))
	t.Cleanup(func() { _ = unix.Unmount(n.state, unix.MNT_DETACH) })
	n.must(unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""))
	n.must(unix.Mount("bpf", "/sys/fs/bpf", "bpf", 0, "mode=700"))
	n.sql, n.influx = testenv.StartPostgreSQL(t), testenv.StartInfluxDB(t, false)

	config := filepath.Join(n.scratch, "acctd.toml")
	n.must(os.WriteFile(config, fmt.Appendf(nil, `node = "n1"
state_dir = %q
socket = %q
[[sink]]
type = "sql"
url = %q
[[sink]]
type = "influx"
url = %q
database = %q
points = "step"
`, n.state, filepath.Join(n.scratch, "sock"), n.sql.URL, n.influx.URL, testenv.InfluxDatabase), 0o600))
	n.env = []string{"PATH=" + os.Getenv("PATH"), "ACCTD_CONFIG=" + config}
	var err error
	n.log, err = os.Create(filepath.Join(n.scratch, "daemon.log"))
	n.must(err)
	n.cgroupsBefore = memoryCgroups()
	n.startDaemon()
	t.Cleanup(func() {
		if text, _ := os.ReadFile(n.log.Name()); t.Failed() {
			t.Logf("the daemon's log ends:\n%s", text[max(len(text)-3000, 0):])
		}
	})
	return n
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) command(args ...string) *exec.Cmd {
	cmd := exec.Command(n.acctd, args...)
	cmd.Env = n.env
	return cmd
}

func (n *node) startDaemon() {
	n.daemon = n.command("serve")
	n.daemon.Stderr = n.log
	n.must(n.daemon.Start())
	testenv.Await(n.t, "the daemon", func() bool { return n.command("status").Run() == nil })
}

func (n *node) stopDaemon(signal syscall.Signal) error {
	n.must(n.daemon.Process.Signal(signal))
	return n.daemon.Wait()
}

type fault struct {
	at    float64 // the part of the run
	apply func(*node)
}

func planFaults(random *rand.Rand, kills int) (faults []fault) {
	when := func() float64 { return faultsFrom + random.Float64()*(faultsUntil-faultsFrom) }
	for range kills {
		pause := time.Duration(random.Int64N(int64(100 * time.Millisecond)))
		faults = append(faults, fault{when(), func(n *node) {
			time.Sleep(pause)
			_ = n.stopDaemon(syscall.SIGKILL)
			n.kills++
			n.startDaemon()
		}})
	}
	for range 1 + kills/25 {
		faults = append(faults, fault{when(), (*node).fillDisk})
	}
	// Each sink is down for one stretch and hung for another, with the other faults going on.
	for _, server := range []func(*node) *testenv.Server{
		func(n *node) *testenv.Server { return &n.sql.Server },
		func(n *node) *testenv.Server { return &n.influx.Server },
	} {
		times := []float64{when(), when(), when(), when()}
		slices.Sort(times)
		faults = append(faults,
			fault{times[0], func(n *node) { server(n).Stop() }}, fault{times[1], func(n *node) { server(n).Start(n.t) }},
			fault{times[2], func(n *node) { server(n).Hang() }}, fault{times[3], func(n *node) { server(n).Resume() }})
	}
	slices.SortFunc(faults, func(a, b fault) int { return cmp.Compare(a.at, b.at) })
	return faults
}

func (n *node) fillDisk() {
	filler, err := os.Create(filepath.Join(n.state, "filler"))
	n.must(err)
	defer os.Remove(filler.Name())
	defer filler.Close()
	var size int64
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		var disk unix.Statfs_t
		n.must(unix.Statfs(n.state, &disk))
		if free := int64(disk.Bfree) * disk.Bsize; free > 0 && unix.Fallocate(int(filler.Fd()), 0, size, free) == nil {
			size += free
		}
	}
}

// vitals is what must not grow.
type vitals struct {
	DaemonAnonKiB, DaemonDescriptors int
	// MemoryCgroups counts the host's, dying ones included, beyond those before the soak.
	MemoryCgroups int
}

func (n *node) vitals() vitals {
	proc, err := procfs.NewProc(n.daemon.Process.Pid)
	n.must(err)
	status, err := proc.NewStatus()
	n.must(err)
	descriptors, err := proc.FileDescriptorsLen()
	n.must(err)
	return vitals{int(status.RssAnon >> 10), descriptors, int(memoryCgroups()) - int(n.cgroupsBefore)}
}

func memoryCgroups() uint64 {
	proc, _ := procfs.NewDefaultFS()
	controllers, _ := proc.CgroupSummarys()
	for _, controller := range controllers {
		if controller.SubsysName == "memory" {
			return uint64(controller.Cgroups)
		}
	}
	return 0
}
