package gather

import (
	"slices"
	"testing"
	"time"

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
