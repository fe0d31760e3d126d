package sampler

// The final poll compares what the cgroup, the processes and the parent each saw of a task. Where they
// disagree, some usage was missed, and the record gets a flag that says which.

import "github.com/acctd/acctd/record"

// missedUsage is what the final poll found to be missing from a task's figures.
type missedUsage struct {
	cpu      bool // of some process, where no cgroup counts CPU time
	io       bool // of some process
	bypassed bool // file data that was moved without read or write
}

func (s *processSource) appendFlags(flags record.Flags) record.Flags {
	if s.missed.cpu {
		flags = append(flags, record.CPUPartial)
	}
	if s.missed.io || s.missed.bypassed {
		flags = append(flags, record.IOPartial)
	}
	return flags
}

// longestForkUS allows for a fork on a slow machine, such as an emulated one.
const longestForkUS = 50_000

// checkCompleteness compares, at the final poll, what the processes account for with the figures so far.
func (s *processSource) checkCompleteness(usage *record.Usage, total processCounters) {
	measuredUS := usage.CPUUS().Or(0)
	if s.ranOutsideCgroup(measuredUS) {
		s.cpu.dir.lost = true
	}
	// If more was measured than all known processes add up to, some process's counters are lost.
	knownUS := total.userUS.Add(total.systemUS).Or(0)
	slackUS := 5000 + knownUS/100 + int64(len(s.task.members))*4*tickUS
	if s.forkedInside {
		slackUS += longestForkUS
	}
	unseen := s.task.exit.CPUUserUS.Known() && measuredUS > knownUS+slackUS
	s.missed.cpu = s.cpu.dir == nil && usage.CPUUS().Known() && (unseen || s.task.missedCPU())

	fell := total.read.Or(0) < usage.ReadBytes.Or(0) || total.written.Or(0) < usage.WriteBytes.Or(0)
	hasIO := usage.ReadBytes.Known() || total.read.Known()
	s.missed.io = hasIO && (fell || unseen || s.missed.cpu || s.task.missedIO())
	s.missed.bypassed = hasIO && bypassedSystemCalls(total)
}

// ranOutsideCgroup reports whether the parent saw far more CPU time than the cgroup did. What the main
// process had used before it became the task does not count. Nothing follows for a launcher, because the
// kernel adds the time of its ranks to its own.
func (s *processSource) ranOutsideCgroup(measuredUS int64) bool {
	beforeUS, ok := s.cpuBeforeUS.Get()
	if !ok || !s.cpu.seen || s.launcher {
		return false
	}
	reportedUS := s.task.exit.CPUUserUS.Add(s.task.exit.CPUSystemUS).Or(0) - beforeUS
	return reportedUS-reportedUS/10-500_000 > measuredUS
}

// bypassedSystemCalls reports whether far more went to or from storage than through read and write, as
// with io_submit, io_uring or a mapped file. Some excess is normal: the kernel reads ahead, writes whole
// pages, and loads programs and libraries, of which each major fault brings in a stretch.
func bypassedSystemCalls(total processCounters) bool {
	const leastBytes, bytesPerFault = 16 << 20, 2 << 20
	counted := total.read.AddKnown(total.written).Or(0)
	excess := total.storage.Or(0) - counted - counted/4 - leastBytes
	return excess > 0 && excess/bytesPerFault >= total.majorFaults.Or(0)
}
