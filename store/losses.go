package store

import (
	"cmp"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/internal/base/filelock"
	"github.com/acctd/acctd/record"
)

// LossKind says what a node has lost.
type LossKind string

// The kinds of loss.
const (
	LostStore      LossKind = "store"       // the database was damaged or deleted; what that cost is counted apart
	LostRecords    LossKind = "records"     // they could not be read or stored
	LostSamples    LossKind = "samples"     // they could not be read or stored
	LostJournal    LossKind = "journal"     // the journal of an open step was damaged or could not be written
	LostEnds       LossKind = "ends"        // RUNNING tasks were closed with [record.EndUnseen]
	LostFinalPolls LossKind = "final_polls" // tasks were closed with [record.PollMissed]
	LostTasks      LossKind = "tasks"       // they ran, and nothing measured them to their end
	LostRanks      LossKind = "ranks"       // a task was flagged [record.RanksMissed]
	LostExitNotes  LossKind = "exit_notes"  // running tasks can no longer leave their exits for a daemon that is down
	LostRunNames   LossKind = "run_names"   // a run was named without the store, and may merge with an earlier one
	LostInSink     LossKind = "sink"        // a sink had lost records, and is given again what the node holds
)

// Loss counts the losses of one kind.
type Loss struct {
	Kind  LossKind `json:"kind"`
	Times int64    `json:"times"`
	// Items is how many records, samples or tasks were lost, as far as they could be counted.
	Items  record.Int  `json:"items"`
	Last   record.Time `json:"last"`
	Detail string      `json:"detail"` // of the last time; it may name any user's job
}

// CountLoss counts and logs one loss, of which the kind, the items and the detail are given. It never
// waits for the disk.
func (s *Store) CountLoss(loss Loss) { s.losses.add(loss) }

// SaveLosses writes the counts to the disk now, if it can. Otherwise the next commit or repair does.
func (s *Store) SaveLosses() { s.losses.save() }

// Losses returns what all processes have lost since the state directory was made, in order of kind.
func (s *Store) Losses() []Loss { return s.losses.totals() }

// LogLosses has this process's losses logged, including those that it has had so far.
func (s *Store) LogLosses(log *slog.Logger) { s.losses.logTo(log) }

const (
	// lossesFileName holds the totals. They are not in the database, whose damage is one of the losses.
	lossesFileName = "losses.json"
	// lossLogGap keeps a loss that repeats from filling the log. The totals count each time.
	lossLogGap = time.Minute
)

// lossLedger adds up the losses of a node. What the file cannot take, as on a full disk, waits in memory.
type lossLedger struct {
	path string

	saving sync.Mutex // held while the file is used

	mu       sync.Mutex
	saved    []Loss // as last read from the file or written to it
	unsaved  []Loss
	unlogged []Loss // while there is no log
	log      *slog.Logger
	logged   map[LossKind]time.Time
}

// addLosses returns the sum of two lists, and changes neither.
func addLosses(totals []Loss, more ...Loss) []Loss {
	totals = slices.Clone(totals)
	for _, loss := range more {
		at, found := slices.BinarySearchFunc(totals, loss, func(a, b Loss) int { return cmp.Compare(a.Kind, b.Kind) })
		if !found {
			totals = slices.Insert(totals, at, loss)
			continue
		}
		loss.Times += totals[at].Times
		loss.Items = loss.Items.AddKnown(totals[at].Items)
		totals[at] = loss
	}
	return totals
}

func (l *lossLedger) add(loss Loss) {
	loss.Times = 1
	loss.Last = record.At(time.Now())
	l.mu.Lock()
	l.unsaved = addLosses(l.unsaved, loss)
	l.unlogged = addLosses(l.unlogged, loss)
	l.mu.Unlock()
	l.writeLog()
}

func (l *lossLedger) logTo(log *slog.Logger) {
	l.mu.Lock()
	l.log = log
	l.mu.Unlock()
	l.writeLog()
}

// writeLog logs the losses that wait, but for those of a kind that has just been logged. They are
// summed into a later line.
func (l *lossLedger) writeLog() {
	l.mu.Lock()
	log := l.log
	var due []Loss
	l.unlogged = slices.DeleteFunc(l.unlogged, func(loss Loss) bool {
		if log == nil || time.Since(l.logged[loss.Kind]) < lossLogGap {
			return false
		}
		l.logged[loss.Kind] = time.Now()
		due = append(due, loss)
		return true
	})
	l.mu.Unlock()
	for _, loss := range due {
		details := []any{"loss", loss.Kind, "times", loss.Times}
		if items, known := loss.Items.Get(); known {
			details = append(details, "items", items)
		}
		log.Warn(loss.Detail, details...)
	}
}

func (l *lossLedger) totals() []Loss {
	l.saving.Lock()
	defer l.saving.Unlock()
	text, _ := os.ReadFile(l.path) // most nodes have lost nothing
	l.takeIn(text)
	l.mu.Lock()
	defer l.mu.Unlock()
	return addLosses(l.saved, l.unsaved...)
}

// takeIn notes what the file says. If that has been deleted or damaged, the last good totals stand.
func (l *lossLedger) takeIn(text []byte) {
	var found []Loss
	if json.Unmarshal(text, &found) == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.saved = addLosses(nil, found...)
	}
}

// save adds this process's new losses to the file, if it can.
func (l *lossLedger) save() {
	l.writeLog()
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	nothingNew := len(l.unsaved) == 0
	l.mu.Unlock()
	if nothingNew {
		return
	}
	file, err := lockFile(l.path)
	if err != nil {
		return
	}
	defer func() { _ = filelock.Close(file) }()
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	l.takeIn(text)

	l.mu.Lock()
	saving := l.unsaved
	totals := addLosses(l.saved, saving...)
	l.unsaved = nil
	l.mu.Unlock()
	err = replaceJSON(l.path, totals)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.saved = totals
	} else {
		l.unsaved = addLosses(saving, l.unsaved...)
	}
}

// replaceJSON replaces a file whole, so that readers need no lock.
func replaceJSON(path string, losses []Loss) error {
	text, err := json.Marshal(losses)
	if err == nil {
		err = os.WriteFile(path+".new", append(text, '\n'), 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func newLossLedger(storeDir string) *lossLedger {
	return &lossLedger{path: filepath.Join(storeDir, lossesFileName), logged: map[LossKind]time.Time{}}
}
