package energy

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

type node struct {
	testenv.Devices
	*Meter
	joules, ticks int64
}

func newNode(t *testing.T) *node {
	n := &node{Devices: testenv.NewDevices(t)}
	n.Meter = &Meter{Root: n.Devices.Root}
	for zone, name := range map[string]string{"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys"} {
		n.Write("sys/class/powercap/intel-rapl:"+zone+"/name", "%s", name)
		n.Write("sys/class/powercap/intel-rapl:"+zone+"/max_energy_range_uj", "1000000000")
	}
	n.use(0, 0)
	return n
}

// use has the package and its memory take half of the energy each. Their counters wrap at 1,000 J.
func (n *node) use(joules, cpuSeconds int64) {
	n.joules, n.ticks = n.joules+joules, n.ticks+100*cpuSeconds
	for _, zone := range []string{"0", "0:0", "0:1", "1"} {
		n.Write("sys/class/powercap/intel-rapl:"+zone+"/energy_uj", "%d", (900e6+n.joules*5e5)%1e9)
	}
	n.Write("proc/stat", "cpu %d 0 0 0 0 0 0 0 0 0", n.ticks)
}

func expect(t *testing.T, s *Share, low, high int64, wantShared bool) {
	t.Helper()
	if joules, shared := s.Joules(); joules.Or(-1) < low || joules.Or(0) > high || shared != wantShared {
		t.Errorf("%s J, shared %t; want %d to %d, %t", joules, shared, low, high, wantShared)
	}
}

func TestStepAloneGetsAllAcrossWraps(t *testing.T) {
	for _, seconds := range []int64{0, 8} {
		n := newNode(t)
		s := n.Open()
		for i := range int64(5) {
			n.use(1500, seconds)
			s.Poll(time.Now(), record.Known((i+1)*seconds*1e6))
		}
		s.Close()
		expect(t, s, 7500, 7500, false)
	}
}

func TestSharesGoByCPUTime(t *testing.T) {
	n := newNode(t)
	first, second := n.Open(), n.Open()
	n.use(1000, 100) // a fifth of it is no step's
	now := time.Now()
	first.Poll(now, record.Known(60e6))
	second.Poll(now, record.Known(20e6))
	expect(t, first, 598, 600, true)
	expect(t, second, 199, 200, true)
}

func TestSharesNeverExceedTheNode(t *testing.T) {
	n, random := newNode(t), rand.New(rand.NewPCG(1, 2))
	shares, cpuUS := []*Share{n.Open()}, []int64{0}
	for range 200 {
		n.use(random.Int64N(1900), random.Int64N(4))
		switch at := random.IntN(len(shares)); random.IntN(8) {
		case 0:
			shares, cpuUS = append(shares, n.Open()), append(cpuUS, 0)
		case 1:
			shares[at].Close()
		default:
			cpuUS[at] += random.Int64N(30e6) // even more than the node has had
			shares[at].Poll(time.Now(), record.Known(cpuUS[at]))
		}
		n.readInTime()
		var sum int64
		for _, s := range shares {
			joules, _ := s.Joules()
			sum += joules.Or(0)
		}
		if sum > n.joules {
			t.Fatalf("the shares are %d J of %d", sum, n.joules)
		}
	}
}

func TestUnknownWithoutRAPL(t *testing.T) {
	if joules, _ := (&Meter{Root: t.TempDir()}).Open().Joules(); joules.Known() {
		t.Errorf("%s J", joules)
	}
}
