package gather

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// NewJobID returns a job id that is unique across nodes. Later ids sort after earlier ones.
func NewJobID() string {
	return strconv.FormatInt(time.Now().Unix(), 36) + strings.ToLower(rand.Text()[:6])
}

// runGap is the pause after which another step of a job id belongs to a new run.
const runGap = 24 * time.Hour

// claim settles the step's run, if the caller left that open, and creates its journal. The journal's
// name is the claim: two launches of the same ranks, too young for the store to know, cannot share a run.
func (g *Gatherer) claim(ctx context.Context, spec *StepSpec) (*journal, error) {
	choose := spec.Run == ""
	if choose {
		spec.Run = g.chooseRun(ctx, *spec)
	}
	for suffix := ""; ; {
		name := spec.TaskID(record.Known(int64(spec.FirstRank)), record.Time{}) + suffix
		j, err := g.createJournal(name, beginEntry{Spec: *spec})
		switch {
		case !errors.Is(err, fs.ErrExist):
			return j, err
		case choose:
			spec.Run = nextRun(spec.Run, spec.Start)
		default:
			suffix = "-" + rand.Text()
		}
	}
}

// chooseRun joins the newest run of the job id, unless that has these ranks of this step already or
// ended long ago. It needs no word with other nodes: those with the same history choose the same name.
func (g *Gatherer) chooseRun(ctx context.Context, spec StepSpec) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a busy store must not delay the task
	defer cancel()
	var newest string
	var lastActive int64
	taken := false
	query := record.Query{Jobs: []record.Selector{record.Selector(spec.Job)}, UIDs: []uint32{spec.UID}}
	for task, err := range g.options.Store.Tasks(ctx, query) {
		if err != nil {
			return spec.Start.Time().Format(runDay) + "-" + rand.Text()[:8]
		}
		if task.Job != spec.Job || task.Cluster != spec.Cluster || task.Origin != spec.Origin {
			continue
		}
		newest = task.Run
		lastActive = max(lastActive, task.End.UnixMilli().Or(spec.Start.UnixMilli().Or(0)))
		rank := int(task.Rank.Or(int64(spec.FirstRank)))
		sameRank := spec.Tasks == 0 || (rank >= spec.FirstRank && rank < spec.FirstRank+spec.Tasks)
		taken = taken || (task.Step == spec.Step && sameRank)
	}
	if newest != "" && !taken && spec.Start.Time().Sub(time.UnixMilli(lastActive)) < runGap {
		return newest
	}
	return nextRun(newest, spec.Start)
}

const runDay = "20060102"

// nextRun names the run after another: the day in UTC, and a count within that day.
func nextRun(previous string, start record.Time) string {
	day := start.Time().Format(runDay)
	count := 0
	if rest, today := strings.CutPrefix(previous, day+"-"); today {
		var err error
		if count, err = strconv.Atoi(rest); err != nil {
			return day + "-" + rand.Text()[:8]
		}
	}
	return fmt.Sprintf("%s-%d", day, count+1)
}
