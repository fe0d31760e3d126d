//go:build guest

package peak

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// pinned returns options for a tracker in a BPF filesystem of its own.
func pinned(t *testing.T) Options {
	o := private(t)
	o.PinRoot = t.TempDir()
	if err := unix.Mount("bpf", o.PinRoot, "bpf", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(o.PinRoot, unix.MNT_DETACH) })
	return o
}

func pins(o Options) []string {
	dirs, _ := filepath.Glob(filepath.Join(o.PinRoot, namePrefix+"*"))
	return dirs
}

func wantRemoved(t *testing.T, o Options, last *Tracker) {
	t.Helper()
	if err := last.Close(); err != nil || len(pins(o)) != 0 {
		t.Fatalf("Close = %v, and left %v", err, pins(o))
	}
	testenv.Await(t, "the tracker's removal", func() bool { return attached(t, o) == 0 })
}

func TestGuestPinOutlivesKilledUser(t *testing.T) {
	if namespace := os.Getenv("PEAK_TEST_NAMESPACE"); namespace != "" {
		o := private(t)
		o.Namespace, o.PinRoot = namespace, os.Getenv("PEAK_TEST_ROOT")
		id, _ := strconv.ParseUint(os.Getenv("PEAK_TEST_ID"), 10, 64)
		_, err := open(t, o).Register(id, false)
		fmt.Println(err)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	o, task := pinned(t), testenv.NewCgroup(t)
	id := idOf(t, task)
	user := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	user.Env = append(os.Environ(), "PEAK_TEST_NAMESPACE="+o.Namespace, "PEAK_TEST_ROOT="+o.PinRoot,
		fmt.Sprint("PEAK_TEST_ID=", id))
	_, _ = user.StdinPipe()
	out, _ := user.StdoutPipe()
	if err := user.Start(); err != nil {
		t.Fatal(err)
	}
	line, _ := bufio.NewReader(out).ReadString('\n')
	stop(user)
	if line != "<nil>\n" {
		t.Fatalf("the first user said %q", line)
	}
	run(t, task, "anon=16")
	if info, err := os.Stat(pins(o)[0]); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the pin is %v, %v", info, err)
	}

	o.SelfTest = func(*Tracker) error { t.Error("loaded a second tracker"); return nil }
	if err := open(t, o).Close(); err != nil { // a bystander must leave the dead user's task alone
		t.Fatal(err)
	}
	heir := open(t, o)
	wantPeak(t, heir, id, 16*mib)
	task.Remove(t) // without Forget, so the last user has to sweep
	wantRemoved(t, o, heir)
}

func TestGuestPinIsWholeAfterARest(t *testing.T) {
	o, task := pinned(t), testenv.NewCgroup(t)
	id, first := idOf(t, task), open(t, o)
	testenv.Need(t, first.Hook().canReattach(), "a hook that can rest")
	first.Rest()
	if len(pins(o)) != 0 {
		t.Fatalf("a resting tracker has left %v", pins(o))
	}
	if _, err := first.Register(id, false); err != nil {
		t.Fatal(err)
	}
	if err := first.Detach(); err != nil {
		t.Fatal(err)
	}
	run(t, task, "anon=16")
	o.SelfTest = func(*Tracker) error { t.Error("loaded a second tracker"); return nil }
	heir := open(t, o)
	wantPeak(t, heir, id, 16*mib)
	heir.Forget(id)
	wantRemoved(t, o, heir)
}

func TestGuestPinStaysUntilTheLastOfMany(t *testing.T) {
	o := pinned(t)
	var selfTests atomic.Int64
	o.SelfTest = func(*Tracker) error { selfTests.Add(1); return nil }
	come := func() {
		var users errgroup.Group
		for range 64 {
			users.Go(func() error {
				tracker, err := Open(t.Context(), o)
				if err != nil {
					return err
				}
				if !tracker.Pinned() {
					t.Error("a user's tracker is not pinned")
				}
				return tracker.Close()
			})
		}
		if err := users.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	longLived := open(t, o)
	come()
	if !longLived.Pinned() || selfTests.Load() != 1 || attached(t, o) != 1 {
		t.Errorf("pinned %v, %d self-tests, %d attachments", longLived.Pinned(), selfTests.Load(), attached(t, o))
	}
	if err := longLived.Detach(); err != nil || attached(t, o) != 1 {
		t.Fatalf("Detach = %v, with %d attachments", err, attached(t, o))
	}
	come()
	wantRemoved(t, o, longLived)
}

func TestGuestSweepRemovesOtherVersions(t *testing.T) {
	o := pinned(t)
	old := o
	old.Capacity = 100
	oldUser, current := open(t, old), open(t, o)
	if _, err := current.Sweep(); err != nil || !oldUser.Pinned() {
		t.Fatalf("Sweep = %v, and took a pin that is in use", err)
	}
	if err := oldUser.Detach(); err != nil {
		t.Fatal(err)
	}
	if _, err := current.Sweep(); err != nil || len(pins(o)) != 1 {
		t.Errorf("Sweep = %v, and left %v", err, pins(o))
	}
	testenv.Await(t, "the old tracker's removal", func() bool { return attached(t, old) == 0 })
	wantRemoved(t, o, current)
}

func TestGuestPinOfAnotherUserIsIgnored(t *testing.T) {
	o := pinned(t)
	name := layoutName(o.withDefaults())
	dir := filepath.Join(o.PinRoot, name)
	if err := os.Mkdir(dir, 0o700); err != nil || os.Chown(dir, 65534, 65534) != nil {
		t.Fatal(err)
	}
	if open(t, o).Pinned() {
		t.Error("pinned in a directory that root does not own")
	}
}
