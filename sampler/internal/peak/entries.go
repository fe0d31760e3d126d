package peak

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// ErrFull says that the tracker has no room for another cgroup.
var ErrFull = errors.New("the tracker is full")

// Register starts to track the memory cgroup whose directory has that inode number. If it is tracked
// already, its counters stay and created is false. A late cgroup, which may hold memory, has no
// figures until SetStart.
func (t *Tracker) Register(id uint64, late bool) (created bool, err error) {
	if err := t.lockAwake(); err != nil {
		return false, err
	}
	defer t.mu.RUnlock()
	if t.header == nil {
		return false, os.ErrClosed
	}
	e := entry{Registered: atomic.LoadUint64(&t.header.Epoch)}
	if late {
		e.Late = 1
	}
	err = insert(t, id, &e)
	// The epoch must change even if another collector made the entry, since that one may not have
	// changed it yet.
	atomic.AddUint64(&t.header.Epoch, 1)
	if errors.Is(err, unix.EEXIST) {
		return false, nil
	}
	return err == nil, err
}

func insert[Value entry | startEntry](t *Tracker, key uint64, e *Value) error {
	err := element(unix.BPF_MAP_UPDATE_ELEM, t.maps[entriesMap], &key, e, unix.BPF_NOEXIST)
	if errors.Is(err, unix.E2BIG) {
		t.makeRoom()
		err = element(unix.BPF_MAP_UPDATE_ELEM, t.maps[entriesMap], &key, e, unix.BPF_NOEXIST)
	}
	if errors.Is(err, unix.E2BIG) {
		return ErrFull
	}
	return err
}

// Start is what the kernel's files said of a late cgroup just after its registration, in bytes.
type Start struct {
	Total, Shared int64 // what it held
	Error         int64 // how far off those two may be
	Most          int64 // it had never held more
	Gap           bool  // its past counts as unknown, whatever Most says
	NoMark        bool  // no file has its high-water mark, so Most is too low until the hook has read that mark
}

// SetStart completes the registration of a late cgroup.
func (t *Tracker) SetStart(id uint64, s Start) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var e entry
	if !lookUp(t, entriesMap, id, &e) {
		return os.ErrNotExist
	}
	// What has changed since the registration may be in both the entry and the files.
	s.Error += (max(e.Total.Peak, -e.Total.Now) + slack(&e)) * int64(os.Getpagesize())
	return insert(t, id|startKey, &startEntry{Start: s})
}

// Forget drops a cgroup's entry, if it has one, and its ranks and programs.
func (t *Tracker) Forget(id uint64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.header != nil {
		t.unwatch(id)
		remove(t, entriesMap, id)
		remove(t, entriesMap, id|startKey)
		atomic.AddUint64(&t.header.Epoch, 1)
	}
}

// Snapshot is a cgroup's anonymous plus shared memory, descendants included, in bytes.
type Snapshot struct {
	Total, Shared    int64 // now
	Error            int64 // how far off those two may be
	Peak, SharedPeak int64
	Needed           int64 // the peak of Total plus one process's mapped files and page tables; 0 if that is not followed
	Low, High        int64 // the true peak lies between
	Unseen           int64 // how much of the way from Peak to High is owed to a late start
	Before           int64 // Start.Most, or the mark that the hook read
	MarkFromHook     bool  // the hook read the mark, so Before and High hold though no file bounds the past
	Gap              bool  // see Start
	Swapped          bool  // some of it has gone to swap; Linux 5.10 does not tell
	Changes          int64 // rises with each fork, exec and exit in a watched task, and as it maps files
	Updated          bool  // the hook has reported at least one change
}

// Read returns what the CPUs have published. It costs one system call, or two for a late cgroup.
// It is not ok if the cgroup has no entry.
func (t *Tracker) Read(id uint64) (_ Snapshot, ok bool) { return t.read(id, false) }

// ReadAll adds what the CPUs have not published yet. It pulls a cache line from each of them, so it is
// for the final poll.
func (t *Tracker) ReadAll(id uint64) (_ Snapshot, ok bool) { return t.read(id, true) }

// maxReadTries bounds the reads of an entry whose processes are still at work.
const maxReadTries = 3

func (t *Tracker) read(id uint64, all bool) (Snapshot, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	var e entry
	var start startEntry
	if !lookUp(t, entriesMap, id, &e) || (e.Late != 0 && !lookUp(t, entriesMap, id|startKey, &start)) {
		return Snapshot{}, false
	}
	published := e
	for try := 1; all; try++ {
		e = published
		t.addSlots(&e, func(s *slot) bool { return publishesTo(s, id, e.Registered) })
		// A slot that was published since the lookup is in neither the copy nor the slots.
		var again entry
		if try == maxReadTries || !lookUp(t, entriesMap, id, &again) || again == published {
			break
		}
		published = again
	}
	return snapshot(&published, &e, all, start.Start), true
}

// snapshot returns the figures of an entry as it was published, and as it is after addSlots if withSlots is set.
func snapshot(published, e *entry, withSlots bool, start Start) Snapshot {
	slack := slack(e)
	low, high := published.Total.Seen-slack, published.Total.Peak+slack
	// If one CPU at a time has held anything back, the highest points were the truth.
	if withSlots && e.Slack.Peak <= fullBatch {
		low, high = max(e.Total.Seen, low), e.Total.Peak
	}
	page := int64(os.Getpagesize())
	if start.NoMark {
		start.Most = max(start.Most, int64(e.Mark)*page)
		start.Gap = start.Gap || e.Mark == 0
	}
	startLow, startHigh := max(start.Total-start.Error, 0), min(start.Total+start.Error, start.Most)
	upper := max(high*page+startHigh, start.Most)
	var needed int64
	if e.Needed > 0 {
		needed = e.Needed*page + start.Total
	}
	return Snapshot{
		Needed:       needed,
		Changes:      e.Changes,
		Total:        e.Total.Now*page + start.Total,
		Shared:       e.Shared.Now*page + start.Shared,
		Error:        slack*page + min(start.Error, start.Most),
		Peak:         e.Total.Peak*page + start.Total,
		SharedPeak:   e.Shared.Peak*page + start.Shared,
		Low:          max(low, 0)*page + startLow,
		High:         upper,
		Unseen:       upper - high*page - start.Total,
		Before:       start.Most,
		MarkFromHook: start.NoMark && e.Mark != 0,
		Gap:          start.Gap,
		Swapped:      e.Swapped != 0,
		Updated:      slack > 0,
	}
}

// addSlots does to a copy of an entry what the CPUs would do if they all published now. It skips a slot
// that is past its allowance, which is being published and may be in the entry already.
func (t *Tracker) addSlots(e *entry, publishesHere func(*slot) bool) {
	var total, shared unpublished
	for i := 0; i < len(t.slots) && e.Slack.Now != 0; i++ {
		if s := &t.slots[i]; publishesHere(s) {
			allowance := int64(atomic.LoadInt32(&s.Allowance))
			total.add(&s.Total, allowance, atomic.LoadInt64(&s.Advance))
			shared.add(&s.Shared, allowance, 0)
		}
	}
	total.applyTo(&e.Total)
	shared.applyTo(&e.Shared)
}

func publishesTo(s *slot, id, registered uint64) bool {
	for level := range min(atomic.LoadUint32(&s.Levels), maxLevels) {
		if atomic.LoadUint64(&s.Ids[level]) == id {
			return registered <= atomic.LoadUint64(&s.Epoch)
		}
	}
	return false
}

// unpublished is the sum of some batches, and the furthest that one has fallen from its highest point.
type unpublished struct{ pending, fall int64 }

func (u *unpublished) add(b *batch, allowance, advance int64) {
	pending := atomic.LoadInt64(&b.Pending)
	fall := atomic.LoadInt64(&b.Highest) - pending
	if pending < allowance && fall < allowance {
		u.pending += pending - advance
		u.fall = max(u.fall, fall)
	}
}

func (u unpublished) applyTo(g *counter) {
	g.Now += u.pending
	g.Peak, g.Seen = max(g.Peak, g.Now+u.fall), max(g.Seen, g.Now+u.fall)
}
