package sampler

// A job that hangs must be found from its records alone, since a history reaches the cluster's database late.
// So a record says since when its task or rank has done no work.

import (
	"bytes"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

const (
	// A rank is asleep below asleepShare of one CPU, and spins if under spinningWorkShare of its CPU time is work.
	asleepShare       = 0.0025
	spinningWorkShare = 0.05
	// One thread that works while many spin is no wait, however small its share. So the work must also be under
	// this share of one CPU.
	spinningWorkCPUs = 0.5
	// A wait counts once it has lasted for a tenth of the age at which it began, within these limits. A shorter
	// one is likely to be a checkpoint or the like. Being stopped always counts after the least.
	leastWait = 10 * time.Second
	mostWait  = 10 * time.Minute
	// maxStateReads is how many processes of a sleeping rank are looked at, to see whether one is stopped.
	maxStateReads = 16
)

// streak is a time in which something has used no more than its allowance. It forgives a little, more as it
// goes on, since a timer or a sample that is misread must not end it.
type streak struct {
	since           time.Time
	debt, allowedUS float64
}

const mostDebtUS = 500_000

func (s *streak) add(now time.Time, usedUS, allowedUS float64) {
	s.allowedUS += allowedUS
	s.debt = max(s.debt+usedUS-allowedUS, 0)
	if s.debt > min(s.allowedUS, mostDebtUS) {
		*s = streak{since: now}
	}
}

// waitTimer works out whether a task or rank waits, and since when.
type waitTimer struct {
	began, last     time.Time
	cpuUS, waitedUS int64
	asleep, spins   streak

	stopped     bool
	checkedAtUS record.Int // its CPU time when that was read; no process stops or goes on without using some
	nextCheck   time.Time
	still       bool // it used no CPU between the last two polls
	state       record.Waiting
	since       record.Time
}

// resume goes on from an earlier collector's record.
func (w *waitTimer) resume(prior *record.Usage) { w.state, w.since = prior.Waiting, prior.WaitingSince }

// observe takes in a poll, writes the result to usage, and reports whether that has changed.
func (w *waitTimer) observe(now time.Time, usage *record.Usage, h *host, pids []int) (changed bool) {
	cpuUS, known := usage.CPUUS().Get()
	if !known {
		return false
	}
	waitedUS := usage.MPIUS.Or(0) + usage.OpenMPUS.Or(0)
	if w.last.IsZero() {
		w.begin(now, cpuUS)
	} else {
		usedUS, passedUS := float64(cpuUS-w.cpuUS), float64(now.Sub(w.last).Microseconds())
		w.asleep.add(now, usedUS, asleepShare*passedUS)
		w.spins.add(now, usedUS-float64(waitedUS-w.waitedUS), min(spinningWorkShare*usedUS, spinningWorkCPUs*passedUS))
	}
	w.last, w.still, w.cpuUS, w.waitedUS = now, cpuUS == w.cpuUS, cpuUS, waitedUS

	before := w.state
	w.state, w.since = w.judge(now, usage, h, pids)
	usage.Waiting, usage.WaitingSince = w.state, w.since
	return w.state != before
}

// begin takes the CPU time so far for the age, which the first poll after a restart does not know.
func (w *waitTimer) begin(now time.Time, cpuUS int64) {
	w.began = now.Add(-time.Duration(cpuUS) * time.Microsecond)
	w.asleep.since, w.spins.since = now, now
	switch w.state {
	case record.Spinning:
		w.spins = streak{since: w.since.Time(), allowedUS: mostDebtUS}
	case record.Asleep, record.Stopped:
		w.asleep.since = w.since.Time()
	}
}

func (w *waitTimer) judge(now time.Time, usage *record.Usage, h *host, pids []int) (record.Waiting, record.Time) {
	counts := func(s *streak) bool {
		hasCounted := w.state != "" && record.At(s.since) == w.since
		return hasCounted || now.Sub(s.since) >= min(max(s.since.Sub(w.began)/10, leastWait), mostWait)
	}
	if now.Sub(w.asleep.since) < leastWait {
		if usage.OpenMPUS.Known() && counts(&w.spins) {
			return record.Spinning, record.At(w.spins.since)
		}
		return "", record.Time{}
	}
	// One that wakes at every poll is looked at seldom, since it can be stopped only in part.
	if w.checkedAtUS != record.Known(w.cpuUS) && (w.still || w.stopped || !now.Before(w.nextCheck)) {
		w.checkedAtUS, w.stopped, w.nextCheck = record.Known(w.cpuUS), anyStopped(h, pids), now.Add(detailInterval)
	}
	switch {
	case w.stopped:
		return record.Stopped, record.At(w.asleep.since)
	case counts(&w.asleep):
		return record.Asleep, record.At(w.asleep.since)
	}
	return "", record.Time{}
}

func anyStopped(h *host, pids []int) bool {
	for _, pid := range pids[max(len(pids)-maxStateReads, 0):] {
		// The state follows the name, which may hold any byte. Parsing the whole file would cost several polls.
		var text [512]byte
		fd, err := unix.Open(h.procRoot+"/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, text[:])
		_ = unix.Close(fd)
		if at := bytes.LastIndexByte(text[:max(n, 0)], ')') + 2; at > 1 && at < n && (text[at] == 'T' || text[at] == 't') {
			return true
		}
	}
	return false
}
