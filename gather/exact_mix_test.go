package gather_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/dev/testenv"
)

// workloadMix is a run of the workload program, and what it must hold. Sizes are in MiB.
type workloadMix struct {
	args             []string
	peak, sharedPeak int64

	// The main process's memory stays until it frees it and a crowd that inherited it has gone.
	own, inherited, abandoned mixMemory
	crowd                     int64
}

type mixMemory struct{ anon, shared int64 }

func (m *mixMemory) take(from *mixMemory) {
	m.anon, m.shared, *from = m.anon+from.anon, m.shared+from.shared, mixMemory{}
}

func (w *workloadMix) addRandom(random *rand.Rand, largest int64) {
	mib, n := 1+random.Int64N(largest), 1+random.Int64N(3)
	var arg string
	var passing int64
	switch random.IntN(9) {
	case 0:
		arg, w.own.anon = fmt.Sprint("anon=", mib), w.own.anon+mib
	case 1:
		arg, w.own.shared = fmt.Sprint("shm=", mib), w.own.shared+mib
	case 2:
		arg, w.own = "free", mixMemory{}
		w.abandoned.take(&w.inherited)
	case 3:
		arg = fmt.Sprint("file=", 2*mib)
	case 4:
		arg = fmt.Sprint("scratch=", 2*mib)
	case 5:
		arg, w.crowd = fmt.Sprintf("crowd=%d,%d", n, mib), w.crowd+n*mib
		w.inherited.take(&w.own)
	case 6:
		arg, w.crowd, w.abandoned = "join", 0, mixMemory{}
		w.own.take(&w.inherited)
	case 7:
		arg, passing = fmt.Sprintf("relay=%d,%d", n, mib), mib
	case 8:
		arg, passing = fmt.Sprintf("orphan=%d,0", mib), mib
	}
	shared := w.own.shared + w.inherited.shared + w.abandoned.shared
	w.args, w.sharedPeak = append(w.args, arg), max(w.sharedPeak, shared)
	w.peak = max(w.peak, shared+w.own.anon+w.inherited.anon+w.abandoned.anon+w.crowd+passing)
}

func TestExactRandomMixes(t *testing.T) {
	rig, mixes, largest := newExactRig(t), 40, int64(24)
	if testing.Short() {
		mixes, largest = 4, 8
	}
	for seed := range uint64(mixes) {
		random := rand.New(rand.NewPCG(seed, 1))
		var mix workloadMix
		for range 3 + random.IntN(8) {
			mix.addRandom(random, largest)
		}
		task := rig.run(t, gather.Job{Command: exactWork(t, mix.args...)}).Tasks[0]
		wantExact(t, fmt.Sprint(mix.args), task.Peak, mix.peak<<20)
		if got := task.MaxSharedBytes; !got.Known() || !testenv.NearPeak(got.Or(0), mix.sharedPeak<<20) {
			t.Errorf("%v: the shared peak is %q, want %d MiB", mix.args, got, mix.sharedPeak)
		}
	}
}
