package peak

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestManyUsersAttachOnce(t *testing.T) {
	o := private(t)
	var selfTests atomic.Int64
	o.SelfTest = func(*Tracker) error { selfTests.Add(1); return nil }
	users := make([]*Tracker, 64)
	var starting errgroup.Group
	for i := range users {
		starting.Go(func() (err error) {
			users[i], err = Open(t.Context(), o)
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		t.Fatal(err)
	}
	if n := attached(t, o); n != 1 || selfTests.Load() != 1 {
		t.Errorf("%d attachments and %d self-tests", n, selfTests.Load())
	}
	task := testenv.NewCgroup(t)
	id := register(t, users[0], task)
	for _, user := range users[:63] {
		starting.Go(user.Close)
	}
	if err := starting.Wait(); err != nil {
		t.Fatal(err)
	}
	run(t, task, "anon=8")
	wantPeak(t, users[63], id, 8*mib)
	if err := users[63].Close(); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the tracker's removal", func() bool { return attached(t, o) == 0 })
}

func TestOtherLayoutsAreNotJoined(t *testing.T) {
	o := private(t)
	id := register(t, open(t, o), testenv.NewCgroup(t))
	o.Capacity = 100
	if _, ok := open(t, o).Read(id); ok {
		t.Error("two layouts share their entries")
	}
}

func TestFailedTrackerIsNeverUsed(t *testing.T) {
	o := private(t)
	o.SelfTest = func(untested *Tracker) error {
		if joined := join(untested.name, nil); joined != nil {
			t.Error("joined a tracker before its self-test")
			return joined.Close()
		}
		return fmt.Errorf("%w: saw nothing", ErrSelfTest)
	}
	_, err := Open(t.Context(), o)
	for _, want := range []string{"tracepoint: ", "fentry: ", "kprobe: ", "self-test: saw nothing"} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("want one line with %q, got %v", want, err)
		}
	}
	testenv.Await(t, "the tracker's removal", func() bool { return attached(t, o) == 0 })
}

func TestSelfTestThatCannotRunEndsTheSearch(t *testing.T) {
	o, selfTests, noCgroup := private(t), 0, errors.New("no cgroup")
	o.SelfTest = func(*Tracker) error { selfTests++; return noCgroup }
	if _, err := Open(t.Context(), o); !errors.Is(err, noCgroup) || selfTests != 1 {
		t.Errorf("got %v after %d self-tests", err, selfTests)
	}
}
