package peak

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestHookIsAttachedOnlyWhileItIsNeeded(t *testing.T) {
	o := private(t)
	users := []*Tracker{open(t, o), open(t, o), open(t, o)}
	testenv.Need(t, users[0].Hook().canReattach(), "a hook that can rest")
	for round := range 3 {
		for _, user := range users {
			user.Rest()
		}
		testenv.Await(t, "the hook to go", func() bool { return attached(t, o) == 0 })
		if round == 2 { // a newcomer loads its own, which the others must then join
			open(t, o)
		}
		task := testenv.NewCgroup(t)
		id := idOf(t, task)
		var waking errgroup.Group
		for _, user := range users {
			waking.Go(func() error {
				_, err := user.Register(id, false)
				return err
			})
		}
		if err := waking.Wait(); err != nil {
			t.Fatal(err)
		}
		users[0].Rest() // it must refuse
		run(t, task, "anon=8")
		if n := attached(t, o); n != 1 {
			t.Errorf("%d attachments", n)
		}
		for _, user := range users {
			wantPeak(t, user, id, 8*mib)
		}
		users[0].Forget(id)
	}
}

func TestWakeDropsWhatWentUntracked(t *testing.T) {
	o := private(t)
	rester, other := open(t, o), open(t, o)
	testenv.Need(t, rester.Hook().canReattach(), "a hook that can rest")
	rester.Rest()
	id := idOf(t, testenv.NewCgroup(t))
	if _, err := other.Register(id, false); err != nil {
		t.Fatal(err)
	}
	if err := other.Detach(); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the hook to go", func() bool { return attached(t, o) == 0 })
	if created, err := rester.Register(id, true); err != nil || !created {
		t.Errorf("Register = %v, %v, as if the cgroup had been tracked all along", created, err)
	}
}

func BenchmarkWake(b *testing.B) {
	tracker := open(b, private(b))
	for b.Loop() {
		b.StopTimer()
		tracker.Forget(1 << 40)
		tracker.Rest()
		time.Sleep(100 * time.Millisecond) // for the kernel to finish with the old link
		b.StartTimer()
		if _, err := tracker.Register(1<<40, false); err != nil {
			b.Fatal(err)
		}
	}
}
