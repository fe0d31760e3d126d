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

func TestBusyMeterHearsNewsBeforeItsNextRead(t *testing.T) {
	for name, read := range map[string]func(*gauge){
		"periodic": func(g *gauge) { g.poll(time.Now()) },
		"final":    func(g *gauge) { g.final(time.Now(), func(meter) {}) },
	} {
		m := &loggedMeter{meter: sampler.New(sampler.Options{}).Meter(sampler.Target{})}
		g := newGauge(m)
		g.turn <- struct{}{}
		g.tell(time.Millisecond, func(m meter) { m.Disown(1) })
		<-g.turn
		read(g)
		g.close()
		if want := []string{"disown", "read"}; !slices.Equal(m.calls, want) {
			t.Errorf("%s poll: got %v, want %v", name, m.calls, want)
		}
	}
}
