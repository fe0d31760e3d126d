package gather

// A task is often only a launcher or a script, and the ranks are processes inside it. This file gives those their
// records and samples, and the task's programs theirs. None of it enters the sums of the step.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/gather/internal/commit"
	"github.com/acctd/acctd/gather/internal/journal"
	"github.com/acctd/acctd/gather/internal/sums"
	"github.com/acctd/acctd/internal/base/rowlag"
	"github.com/acctd/acctd/internal/base/runs"
	"github.com/acctd/acctd/internal/base/unseen"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
	"github.com/acctd/acctd/store"
)

// taskRanks is the ranks and programs inside one task.
//
// The tracker keeps a rank until its final record is on disk, as a cgroup keeps a task. So the journal needs no
// line for it, and a successor finds it again.
type taskRanks struct {
	task   *Task
	finder *sampler.RankFinder

	// busy holds a token during a look into the task, which can block on /proc. Only its holder uses the
	// finder and these fields.
	busy    chan struct{}
	repeats runs.Repeats
	earlier map[string]record.Rank // by id, the rows of a predecessor's that no look has found yet
	resumed bool                   // no look has been made since the task was taken over

	mu      sync.Mutex
	running map[string]*runningRank // by id
	closed  bool                    // nothing more is committed
}

// runningRank is a rank as of its last poll.
type runningRank struct {
	LiveRank
	prior     record.Usage // what a predecessor measured
	hasRow    bool
	refreshAt time.Time // when its row is next written
}

// newTaskRanks starts to look into a task. With started, its program may be running already.
func newTaskRanks(t *Task, meter *sampler.Meter, memoryInode uint64, started bool) *taskRanks {
	finder := t.step.g.sampler.RankFinder(sampler.RankTarget{
		MemoryInode: memoryInode, UID: t.step.spec.UID, Rank: t.state.currentRank(), Started: started, Meter: meter,
	})
	return &taskRanks{task: t, finder: finder, busy: make(chan struct{}, 1)}
}

// resume goes on from what a predecessor has left. It must be called before the task is listed.
func (r *taskRanks) resume(repeats runs.Repeats, rows []record.Rank) {
	r.repeats, r.resumed = repeats, true
	r.earlier = map[string]record.Rank{}
	for _, row := range rows {
		r.earlier[row.ID] = row
	}
}

// live returns the ranks that run, in the order of listings.
func (r *taskRanks) live() (ranks []LiveRank) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rank := range r.running {
		if rank.Rank.Rank.Known() {
			ranks = append(ranks, rank.LiveRank)
		}
	}
	slices.SortFunc(ranks, func(a, b LiveRank) int { return a.Rank.Compare(&b.Rank) })
	return ranks
}

// poll looks into a task that has just been polled, unless the last look has not returned.
func (r *taskRanks) poll(now time.Time) {
	select {
	case r.busy <- struct{}{}:
		defer func() { <-r.busy }()
		r.look(now, nil)
	default:
	}
}

// finish ends all ranks, and commits them and the programs, given the task's final record. It returns the flags
// that this record is to get. Commits keep their order, so all of this is on disk when that record is.
func (r *taskRanks) finish(final record.Task) record.Flags {
	missed := make(chan bool, 1)
	go func() {
		r.busy <- struct{}{}
		defer func() { <-r.busy }()
		defer r.finder.Close()
		r.look(time.Now(), &final)
		missed <- r.commitPrograms(&final)
	}()
	timer := time.NewTimer(readTimeout)
	defer timer.Stop()
	var incomplete bool
	select {
	case incomplete = <-missed:
	case <-timer.C:
		incomplete = true
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	var unfinished []record.Rank
	for _, rank := range r.running {
		unfinished = append(unfinished, rank.Rank)
	}
	r.closeUnseen(unfinished)
	if !incomplete {
		return nil
	}
	r.task.step.g.options.Store.CountLoss(store.Loss{
		Kind: store.LostRanks, Detail: "some ranks or programs in a task of job " + final.Job + " have no record",
	})
	return record.Flags{record.RanksMissed}
}

// close lets go of a task that gets no final record from this gatherer.
func (r *taskRanks) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.closed = true
	go func() { // it ends as soon as the look in progress does, if there is one
		r.busy <- struct{}{}
		r.finder.Close()
	}()
}

// look polls the ranks, for the last time if the task's final record is given. The caller holds the token.
func (r *taskRanks) look(now time.Time, final *record.Task) {
	task := r.task.meter.latestReading()
	poll := sampler.RankPoll{
		Now: now, Final: final != nil, Sample: task.sample, Peak: task.usage.Peak, Flags: task.flags,
		Processes: r.task.meter.processes,
	}
	if r.resumed {
		poll.Prior = func(rank *sampler.FoundRank) record.Usage { return r.earlier[r.idOf(rank)].Usage }
	}
	found := r.finder.Poll(poll)
	if len(found) == 0 && !r.resumed {
		return
	}
	if r.resumed {
		found = r.dropRecorded(found)
	}
	r.nameLaunches(found)
	imposed := r.task.step.life.imposedState()
	if final != nil {
		imposed = imposed.Over(final.State)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.commit(now, found, imposed)
	if r.resumed { // these have ended while nobody was looking
		r.closeUnseen(slices.Collect(maps.Values(r.earlier)))
		r.earlier, r.resumed = nil, false
	}
}

func (r *taskRanks) idOf(rank *sampler.FoundRank) string {
	return record.Reference(r.task.id).RankID(rank.Process)
}

// dropRecorded forgets the ranks whose final records a predecessor committed just before it died.
func (r *taskRanks) dropRecorded(found []sampler.FoundRank) []sampler.FoundRank {
	ids := make([]string, len(found))
	for i := range found {
		ids[i] = r.idOf(&found[i])
	}
	ctx, cancel := context.WithTimeout(r.task.step.workers.ctx, time.Second)
	defer cancel()
	rows, _ := r.task.step.g.options.Store.Find(ctx, ids) // without them, the same records are made again
	recorded := map[string]bool{}
	for i := range rows.Ranks {
		recorded[rows.Ranks[i].ID] = rows.Ranks[i].State.Final()
	}
	return slices.DeleteFunc(found, func(rank sampler.FoundRank) bool {
		done := rank.State.Final() && recorded[r.idOf(&rank)]
		if done {
			r.finder.Forget(&rank)
		}
		return done
	})
}

// nameLaunches numbers the launches that may have the name of an earlier one, and has the journal keep the count.
func (r *taskRanks) nameLaunches(found []sampler.FoundRank) {
	anyChanged := false
	for i := range found {
		if rank := &found[i]; rank.MayRepeat && !rank.IsTask {
			var changed bool
			rank.Launch, changed = r.repeats.Launch(rank.Launch, rank.Rank, rank.Order)
			anyChanged = anyChanged || changed
		}
	}
	if anyChanged {
		r.task.step.journal.Append(journal.Entry{Launches: &journal.Launches{ID: r.task.id, Repeats: r.repeats}})
	}
}

// commit hands the samples of a poll to the committer, with the rows that are due. The caller holds r.mu.
func (r *taskRanks) commit(now time.Time, found []sampler.FoundRank, imposed record.State) {
	s := r.task.step
	var rows []record.Rank
	var ended []sampler.FoundRank
	for i := range found {
		rank := r.update(&found[i], imposed)
		row := &rank.Rank
		final := row.State.Final()
		if final {
			delete(r.running, row.ID)
			ended = append(ended, found[i])
		}
		if row.Rank.Known() {
			s.g.commits.AddPoll(record.Poll{
				StepKey: row.StepKey, Name: s.spec.Name, JobRaw: row.JobRaw, Launch: row.Launch,
				Tasks: []record.TaskSample{{ID: row.ID, Rank: row.Rank, Final: final, Sample: rank.Now}},
			}, s.g.poller.commitDelay(true))
		}
		// One that is a task gets no row, unless it has had one from before that was known.
		age := now.Sub(row.Start.Time())
		if (row.Rank.Known() || rank.hasRow) && (final || age >= firstRowAge/4 && now.After(rank.refreshAt)) {
			rank.hasRow, rank.refreshAt = true, now.Add(rowlag.RefreshAfter(age))
			rows = append(rows, *row)
		}
	}
	var pending *commit.Pending
	if len(rows) > 0 {
		pending = s.g.commits.AddRanks(rows)
	}
	if len(ended) > 0 {
		s.workers.spawn(func() { r.forgetOnceStored(ended, pending) })
	}
}

// forgetOnceStored has the kernel drop some ranks after their commit, which is nil if they need none.
func (r *taskRanks) forgetOnceStored(ranks []sampler.FoundRank, pending *commit.Pending) {
	if pending != nil {
		if _, err := pending.Await(r.task.step.workers.ctx); err != nil {
			return
		}
	}
	for i := range ranks {
		r.finder.Forget(&ranks[i])
	}
}

// update returns the entry of a rank, as of the latest poll. The caller holds r.mu.
func (r *taskRanks) update(found *sampler.FoundRank, imposed record.State) *runningRank {
	id := r.idOf(found)
	rank := r.running[id]
	if rank == nil {
		rank = r.begin(id, found)
	}
	row := &rank.Rank
	described, usage := r.task.step.described.Load(), found.Usage
	described.amend(&usage)
	if row.Waiting != usage.Waiting { // a hang is found from the rows
		rank.refreshAt = time.Time{}
	}
	start, earlierFlags := row.Start, row.Flags
	row.Request = described.Request
	row.Name, row.Outcome, row.Usage = found.Name, found.Outcome, usage
	row.Start, rank.Now = start, found.Now
	row.Rank = record.Known(found.Rank)
	if found.IsTask {
		row.Rank = record.Int{}
	}
	if earlierFlags.Has(record.Recovered) {
		row.Flags = row.Flags.With(record.Recovered)
		raiseTo(&row.Usage, &rank.prior)
	}
	// Whoever ends a job signals its ranks, and that is not their failure.
	endedFromOutside := imposed == record.Cancelled || imposed == record.Timeout || imposed == record.NodeFail
	if endedFromOutside && (row.State == record.Failed || row.State == record.Unknown) {
		row.State = imposed
	}
	return rank
}

// begin lists a rank that has just been found. If a predecessor has given it a row, it goes on from that.
func (r *taskRanks) begin(id string, found *sampler.FoundRank) *runningRank {
	spec := &r.task.step.spec
	rank := new(runningRank)
	rank.Rank = record.Rank{
		Task:   record.Task{ID: id, StepKey: spec.StepKey},
		Within: record.Reference(r.task.id), Launch: found.Launch,
	}
	rank.Rank.Start = found.Start
	if row, ok := r.earlier[id]; ok {
		delete(r.earlier, id)
		rank.Rank.Launch, rank.Rank.Start = row.Launch, row.Start
		rank.Rank.Flags = record.Flags{record.Recovered}
		rank.prior, rank.hasRow = row.Usage, true
	}
	if r.running == nil {
		r.running = map[string]*runningRank{}
	}
	r.running[id] = rank
	return rank
}

// raiseTo keeps a rank that is found in /proc from falling below its earlier row. The tracker forgets nothing.
func raiseTo(usage, prior *record.Usage) {
	if usage.MaxRSSSource == "" { // it has exited between being found and being read
		usage.Peak = prior.Peak
	}
	if usage.MaxRSSSource != record.Procfs {
		return
	}
	figures := sums.Figures()
	for i := range figures {
		if value := figures[i].InUsage(usage); value != nil {
			*value = value.Max(*figures[i].InUsage(prior))
		}
	}
}

// closeUnseen ends ranks of which only a RUNNING record is left. The caller holds r.mu.
func (r *taskRanks) closeUnseen(ranks []record.Rank) {
	if closed := unseen.CloseRanks(ranks); len(closed) > 0 {
		g := r.task.step.g
		g.commits.AddRanks(closed)
		g.countLoss(store.LostEnds, len(closed), "the ends of some ranks of job "+closed[0].Job+" were not seen")
	}
}

// commitPrograms reports whether some rank or program is without a record. The caller holds the token.
func (r *taskRanks) commitPrograms(final *record.Task) (missed bool) {
	programs, missed := r.finder.Programs()
	within := record.Reference(final.ID)
	for i := range programs {
		p := &programs[i]
		p.ID, p.StepKey, p.Within, p.TaskRank = within.ProgramID(p.Name), final.StepKey, within, final.Rank
		p.Start, p.End = final.Start, final.End
		if final.MaxRSSSource == record.Exact { // no program holds more than its task
			p.MaxRSSBytes = p.MaxRSSBytes.Min(final.MaxRSSBytes)
			if p.AtPeakBytes.Known() {
				p.AtPeakBytes = p.AtPeakBytes.Min(final.MaxRSSBytes)
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed && len(programs) > 0 {
		r.task.step.g.commits.AddPrograms(programs)
	}
	return missed
}
