package gather

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// loggedMeter notes the order of some calls.
type loggedMeter struct {
	meter
	calls []string
}

func (m *loggedMeter) Disown(int) { m.calls = append(m.calls, "disown") }

func (m *loggedMeter) Poll(time.Time) record.Sample {
	m.calls = append(m.calls, "read")
	return record.Sample{}
}

func (m *loggedMeter) Final(now time.Time) record.Sample { return m.Poll(now) }

func TestBusyMeterGetsPendingCallsBeforeItsNextRead(t *testing.T) {
	for name, read := range map[string]func(*guardedMeter){
		"periodic": func(g *guardedMeter) { g.poll(time.Now()) },
		"final":    func(g *guardedMeter) { g.final(time.Now(), sampler.Exit{}) },
	} {
		m := &loggedMeter{meter: sampler.New(sampler.Options{}).Meter(sampler.Target{})}
		g := newGuardedMeter(m)
		g.busy <- struct{}{}
		g.enqueue(time.Millisecond, func(m meter) { m.Disown(1) })
		<-g.busy
		read(g)
		g.close()
		if want := []string{"disown", "read"}; !slices.Equal(m.calls, want) {
			t.Errorf("%s poll: got %v, want %v", name, m.calls, want)
		}
	}
}

// closingMeter tells when it has been closed.
type closingMeter struct {
	meter
	closed chan struct{}
}

func (m closingMeter) Close() { close(m.closed) }

func TestMeterIsClosedOnceABlockedReadReturns(t *testing.T) {
	for _, blocked := range []string{"an earlier read", "the last read"} {
		m := closingMeter{closed: make(chan struct{})}
		g := newGuardedMeter(m)
		unblock := make(chan struct{})
		read := func(meter) { <-unblock }
		if blocked == "an earlier read" {
			testenv.Await(t, "the read to block", func() bool {
				return !g.use(time.Millisecond, read) && len(g.busy) > 0
			})
		}
		if g.useLast(time.Millisecond, read) || isClosed(m.closed) {
			t.Errorf("the meter was closed during %s", blocked)
		}
		close(unblock)
		testenv.Await(t, "the close after "+blocked, func() bool { return isClosed(m.closed) })
	}
}

// killCountingMeter has seen one OOM kill.
type killCountingMeter struct{ meter }

func (killCountingMeter) Follow(int) {}

func (killCountingMeter) Usage() (record.Usage, record.Flags) {
	return record.Usage{OOMKills: record.Known(1)}, nil
}

func TestOOMKillExplainsALateEndOfItsVictimAlone(t *testing.T) {
	for mainIsVictim, want := range map[bool]record.State{true: record.OutOfMemory, false: record.Failed} {
		main := exec.Command(testenv.Workload(t), "anon=64", "hold=600000")
		if err := main.Start(); err != nil {
			t.Fatal(err)
		}
		g := newGuardedMeter(killCountingMeter{})
		g.follow(main.Process.Pid)
		if mainIsVictim {
			_ = main.Process.Kill()
		}
		seen := time.Now()
		g.store(record.Sample{}, seen)
		_ = main.Process.Kill()
		_ = main.Wait()
		exit := Exit{Signal: record.Known(9), At: record.At(seen.Add(time.Minute))}
		if got := exit.finalState(g.latestReading()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
