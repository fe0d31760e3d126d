package gather

// A step is forgotten if its journal has been damaged or deleted while no process had it open. What is
// left of it are RUNNING rows and cgroups, which nobody else would ever finish.

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/base/unseen"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// guessBegin makes up the damaged first line of a journal from the step's RUNNING row, or returns nil. The
// launcher is unknown, so the step will end with the last of the tasks that it has now.
func (r *recoverer) guessBegin(ctx context.Context, path string, replay *journal.Replay) *journal.Begin {
	records := r.g.options.Store
	rows, err := records.Find(ctx, replay.TaskIDs)
	file, statErr := os.Stat(path)
	// Slurm's last report will finish a watched step.
	if err != nil || statErr != nil || len(rows.Tasks) == 0 || rows.Tasks[0].Origin == record.OriginSlurm {
		return nil
	}
	task := &rows.Tasks[0]
	for row, err := range records.Steps(ctx, record.Query{Running: true, Duplicates: true, Until: task.Start}) {
		if err != nil || row.StepKey != task.StepKey || r.g.steps.find(row.ID) != nil {
			continue
		}
		spec := StepSpec{
			StepKey: row.StepKey, Request: row.Request, Start: row.Start,
			Owner: goneProcess(), KillLeftovers: row.Origin == record.OriginRun,
		}
		begin := &journal.Begin{Version: journal.Version, Resident: r.g.role == roleDaemon, Spec: specToJournal(&spec)}
		if file.ModTime().After(unseen.BootTime()) {
			begin.Boot, begin.PIDSpace = r.g.host.boot, r.g.host.pidSpace
		}
		return begin
	}
	return nil
}

// sweepForgotten closes the rows of forgotten steps, and removes their cgroups once those are empty.
//
// It looks for rows and cgroups first, and at the journals second. A journal is there before either and
// goes after both, so no step that begins or ends meanwhile is taken for a forgotten one.
func (r *recoverer) sweepForgotten(ctx context.Context) error {
	g := r.g
	if r.sweptForgotten || !r.seesAllJournals() {
		return nil
	}
	rows, err := runningRows(ctx, g.options.Store)
	if err != nil { // commits report a store that fails, and the next recovery tries again
		return nil
	}
	var dirs []hierarchy.Dir
	if g.role == roleDaemon || r.sawLoss { // a search of all cgroups is too dear for every job
		dirs = g.host.layout.StepDirs(g.host.storeName)
	}
	if rows.Records()+len(dirs) > 0 {
		open, err := r.openSteps()
		if err != nil { // whoever holds that journal mends it
			return nil
		}
		rows.Tasks = slices.DeleteFunc(rows.Tasks, func(t record.Task) bool { return open.keys[t.StepKey] })
		rows.Steps = slices.DeleteFunc(rows.Steps, func(s record.Step) bool { return open.keys[s.StepKey] })
		rows.Ranks = slices.DeleteFunc(rows.Ranks, func(r record.Rank) bool { return open.keys[r.StepKey] })
		dirs = slices.DeleteFunc(dirs, func(d hierarchy.Dir) bool { return open.dirs[d.Path] })
	}
	if err := r.closeRows(ctx, rows); err != nil {
		return err
	}
	tasks, all := hierarchy.RemoveForgotten(dirs)
	g.countUnrecorded(tasks)
	r.sweptForgotten = all
	return nil
}

// seesAllJournals is false beside a daemon, whose spare directory another gatherer does not know.
func (r *recoverer) seesAllJournals() bool {
	_, noDaemon := os.Stat(statedir.DaemonLock(r.g.options.Store.Dir()))
	return r.g.role == roleDaemon || r.g.options.LateExit != nil || noDaemon != nil
}

func runningRows(ctx context.Context, from *store.Store) (rows store.Batch, _ error) {
	query := record.Query{Running: true, Duplicates: true}
	for task, err := range from.Tasks(ctx, query) {
		if err != nil {
			return rows, err
		}
		if task.Origin != record.OriginImport {
			rows.Tasks = append(rows.Tasks, task)
		}
	}
	for step, err := range from.Steps(ctx, query) {
		if err != nil {
			return rows, err
		}
		if step.Origin != record.OriginImport {
			rows.Steps = append(rows.Steps, step)
		}
	}
	for rank, err := range from.FoundRanks(ctx, query) {
		if err != nil {
			return rows, err
		}
		rows.Ranks = append(rows.Ranks, rank)
	}
	return rows, nil
}

// knownSteps is the steps that have a journal, or that this gatherer holds without one.
type knownSteps struct {
	keys map[record.StepKey]bool
	dirs map[string]bool
}

func (k knownSteps) addDirs(paths hierarchy.SavedPaths) {
	for _, dir := range paths.Step {
		k.dirs[dir.Path] = true
	}
}

func (r *recoverer) openSteps() (knownSteps, error) {
	open := knownSteps{keys: map[record.StepKey]bool{}, dirs: map[string]bool{}}
	for _, s := range r.g.steps.all() {
		open.keys[s.spec.StepKey] = true
		if s.cgroups.kind != noCgroup {
			open.addDirs(s.cgroups.dirs.SavedPaths())
		}
	}
	replays, err := r.g.journals.PeekAll()
	for _, replay := range replays {
		open.keys[replay.Begin.Spec.StepKey] = true
		for _, path := range replay.Mkdirs {
			open.dirs[path] = true
		}
	}
	return open, err
}

// closeRows ends those of the rows that are still RUNNING.
func (r *recoverer) closeRows(ctx context.Context, rows store.Batch) error {
	if rows.Records() == 0 {
		return nil
	}
	records := r.g.options.Store
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a daemon's ranks may be waiting for it to start
	defer cancel()
	rows, err := records.Find(ctx, append(unseen.IDs(rows.Tasks, rows.Steps), unseen.RankIDs(rows.Ranks)...))
	if err != nil {
		return err
	}
	rows.Tasks, rows.Steps = unseen.Close(rows.Tasks, rows.Steps)
	rows.Ranks = unseen.CloseRanks(rows.Ranks)
	if _, err := records.Commit(ctx, rows); err != nil || rows.Records() == 0 {
		return err
	}
	r.g.countLoss(store.LostEnds, len(rows.Tasks)+len(rows.Ranks), "records were RUNNING without a journal, and have been closed")
	return nil
}

// countUnrecorded counts the tasks whose cgroups were removed without a final poll.
func (g *Gatherer) countUnrecorded(tasks int) {
	if tasks > 0 {
		g.countLoss(store.LostTasks, tasks, "tasks that no journal knows of have ended, and their cgroups are removed")
	}
}
