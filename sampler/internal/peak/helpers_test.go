package peak

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

const mib = 1 << 20

// private returns options for a tracker that only this test can find. The tests are its self-test.
func private(tb testing.TB) Options {
	testenv.NeedTracker(tb)
	return Options{Namespace: fmt.Sprint(rand.Uint64()), PinRoot: os.DevNull,
		SelfTest: func(*Tracker) error { return nil }}
}

func open(tb testing.TB, o Options) *Tracker {
	tb.Helper()
	tracker, err := Open(tb.Context(), o)
	if err != nil {
		tb.Fatalf("%+v", err)
	}
	tb.Cleanup(func() {
		if err := tracker.Close(); err != nil {
			tb.Error(err)
		}
	})
	return tracker
}

func idOf(tb testing.TB, c testenv.Cgroup) uint64 {
	tb.Helper()
	var stat syscall.Stat_t
	if err := syscall.Stat(c.Memory, &stat); err != nil {
		tb.Fatal(err)
	}
	return stat.Ino
}

func register(tb testing.TB, tracker *Tracker, c testenv.Cgroup) uint64 {
	tb.Helper()
	id := idOf(tb, c)
	if created, err := tracker.Register(id, false); !created || err != nil {
		tb.Fatalf("Register = %v, %v", created, err)
	}
	return id
}

func start(tb testing.TB, c testenv.Cgroup, args string) *exec.Cmd {
	tb.Helper()
	cmd := c.Command(testenv.Workload(tb), strings.Fields(args)...)
	cmd.Dir, cmd.Stderr = tb.TempDir(), os.Stderr
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { stop(cmd) })
	return cmd
}

func stop(cmd *exec.Cmd) { _, _ = cmd.Process.Kill(), cmd.Wait() }

func run(tb testing.TB, c testenv.Cgroup, args string) {
	tb.Helper()
	if err := start(tb, c, args).Wait(); err != nil {
		tb.Fatal(err)
	}
}

func read(tb testing.TB, tracker *Tracker, id uint64) Snapshot {
	tb.Helper()
	r, ok := tracker.ReadAll(id)
	if !ok {
		tb.Fatalf("cgroup %d has no reading", id)
	}
	return r
}

// wantPeak allows the workload program up to 1 MiB of its own.
func wantPeak(tb testing.TB, tracker *Tracker, id uint64, want int64) Snapshot {
	tb.Helper()
	r := read(tb, tracker, id)
	if !testenv.NearPeak(r.Peak, want) || r.Low > want+mib || r.High < want || r.Low > r.Peak || r.High < r.Peak {
		tb.Errorf("want a peak of %d, got %+v", want, r)
	}
	return r
}

// attached counts the links whose program has the tracker's name.
func attached(tb testing.TB, o Options) (n int) {
	tb.Helper()
	name := layoutName(o.withDefaults())
	for id := range objectIDs(unix.BPF_LINK_GET_NEXT_ID) {
		var info linkInfo
		if describeID(unix.BPF_LINK_GET_FD_BY_ID, id, &info) == nil {
			if _, ours := mapsOf(info.program, name); ours {
				n++
			}
		}
	}
	return n
}
