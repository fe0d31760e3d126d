package outlier

// A rank that waits in MPI spins, so all ranks use the same CPU time. Its work is the part of that time which is
// outside MPI and OpenMP.

import (
	"math"

	"github.com/acctd/acctd/record"
)

// workIn is unknown unless some of the waiting is known.
func workIn(user, system, mpi, openMP record.Int) record.Int {
	cpu, waited := user.Add(system), mpi.AddKnown(openMP)
	if !cpu.Known() || !waited.Known() {
		return record.Int{}
	}
	return record.Known(max(cpu.Or(0)-waited.Or(0), 0))
}

func workTime() source {
	return source{
		unit: record.UnitMicroseconds, optional: true,
		inRecord: func(r *Rank) record.Int { return workIn(r.CPUUserUS, r.CPUSystemUS, r.MPIUS, r.OpenMPUS) },
		inSample: func(s *record.Sample) record.Int { return workIn(s.CPUUserUS, s.CPUSystemUS, s.MPIUS, s.OpenMPUS) },
	}
}

func boundWork(rank *Rank, r reading) reading {
	return minimumIf(record.CPUPartial)(rank, r).allowingFor(rank.SamplingErrorUS)
}

// allowingFor gives a reading a margin of two standard errors. An imported figure that has none is taken as it stands.
func (r reading) allowingFor(errorUS record.Int) reading {
	r.margin = 2 * float64(errorUS.Or(0))
	return r
}

// Balance says how evenly the ranks of an MPI program shared its work.
type Balance struct {
	Share float64 // the mean work over the largest
	// SoonerUS is by how much the rank with the most work would have been done earlier with the mean.
	SoonerUS int64
}

// Balance is not known unless nearly all ranks have their time in MPI. Call it after [Step.Find].
func (s *Step) Balance() (_ Balance, known bool) {
	if len(s.columns) == 0 {
		return Balance{}, false
	}
	work := s.column(Work)
	var sum, count float64
	most := -1
	for _, i := range work.known() {
		if s.spent[i].mpi.Known() || s.Ranks[i].MPIUS.Known() {
			sum, count = sum+work.readings[i].value, count+1
			if most < 0 || work.readings[i].value > work.readings[most].value {
				most = i
			}
		}
	}
	if count < 2 || count < 0.9*float64(len(s.Ranks)) || sum == 0 {
		return Balance{}, false
	}
	largest, threads := work.readings[most].value, 1.0
	if t := &s.spent[most]; t.elapsedUS > 0 {
		threads = max(1, float64(t.cpu.Or(0))/t.elapsedUS)
	}
	return Balance{Share: sum / count / largest, SoonerUS: int64(math.Round((largest - sum/count) / threads))}, true
}

// spent is where a rank's time went, up to its end or its last sample. All of it is in microseconds.
type spent struct {
	elapsedUS            float64 // 0 if the figures are of no known age
	cpu, mpi, openMP     record.Int
	runDelay, throttled  record.Int
	ioStall, memoryStall record.Int
}

func spentInRecord(r *Rank) spent {
	if !r.State.Final() || r.Flags.MissedEnd() {
		return spent{}
	}
	return spent{
		float64(r.ElapsedMS().Or(0)) * 1000, r.CPUUS(), r.MPIUS, r.OpenMPUS,
		r.RunDelayUS, r.ThrottledUS, r.IOStallUS, r.MemoryStallUS,
	}
}

func spentInSample(start record.Time, s *record.Sample) spent {
	return spent{
		float64(millis(s.At)-millis(start)) * 1000, s.CPUUserUS.Add(s.CPUSystemUS), s.MPIUS, s.OpenMPUS,
		s.RunDelayUS, s.ThrottledUS, s.IOStallUS, s.MemoryStallUS,
	}
}

// runnable is the time for which its threads ran or were ready to.
func (t *spent) runnable() float64 { return float64(t.cpu.Or(0) + t.runDelay.Or(0)) }

// Split divides the time of a rank. The shares add up to 1. With several threads, the whole is the time for which
// those ran or were ready to, if that is longer than the rank's.
type Split struct {
	Rank                           *Rank
	Work, MPI, OpenMP, NoCPU, Rest float64
	WorkUS                         int64
}

// Splits returns one for each rank whose work and wait for a CPU are known. Call it after [Step.Find].
func (s *Step) Splits() (splits []Split) {
	for i := range s.spent {
		t := &s.spent[i]
		work, known := workIn(t.cpu, record.Known(0), t.mpi, t.openMP).Get()
		if !known || t.elapsedUS <= 0 || !t.runDelay.Known() {
			continue
		}
		whole := max(t.elapsedUS, t.runnable())
		share := func(us record.Int) float64 { return float64(us.Or(0)) / whole }
		splits = append(splits, Split{
			Rank: s.Ranks[i], WorkUS: work, Work: float64(work) / whole, MPI: share(t.mpi), OpenMP: share(t.openMP),
			NoCPU: share(t.runDelay), Rest: 1 - t.runnable()/whole,
		})
	}
	return splits
}
