package runs

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

const (
	// runGap is the pause after which another step of a job id belongs to a new run.
	runGap = 24 * time.Hour
	// dayLayout is the form of the day, in UTC, with which a dated run's name starts.
	dayLayout = "20060102"
)

// findDatedRun names the run of a claim that names none. The claim joins the newest run of its job
// id, unless that run already has these ranks of this step, or ended long ago.
func findDatedRun(ctx context.Context, claim Claim, store Store) string {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var newest string
	var lastActiveMS int64
	taken := false
	for task, err := range store.Tasks(ctx, claim.query()) {
		if err != nil {
			return randomDatedRun(claim.Start)
		}
		if task.Job != claim.Key.Job || task.Cluster != claim.Key.Cluster || task.Origin != claim.Key.Origin {
			continue
		}
		newest = task.Run
		lastActiveMS = max(lastActiveMS, task.End.UnixMilli().Or(claim.Start.UnixMilli().Or(0)))
		taken = taken || (task.Step == claim.Key.Step && claim.covers(task.Rank))
	}
	if newest != "" && !taken && claim.Start.Time().Sub(time.UnixMilli(lastActiveMS)) < runGap {
		return newest
	}
	return nextDatedRun(newest, claim.Start)
}

// covers reports whether a rank is among those claimed. A launcher, which has no rank, always is.
func (c Claim) covers(rank record.Int) bool {
	n := int(rank.Or(int64(c.FirstRank)))
	return c.Ranks == 0 || (n >= c.FirstRank && n < c.FirstRank+c.Ranks)
}

// nextDatedRun names the run after another. The count starts again each day.
func nextDatedRun(previous string, start record.Time) string {
	day := start.Time().Format(dayLayout)
	rest, sameDay := strings.CutPrefix(previous, day+"-")
	if !sameDay {
		return day + "-1"
	}
	count, err := strconv.Atoi(rest)
	if err != nil {
		return randomDatedRun(start)
	}
	return fmt.Sprintf("%s-%d", day, count+1)
}

// randomDatedRun is for when the day's count is unknown. Such a run merges with no other.
func randomDatedRun(start record.Time) string {
	return start.Time().Format(dayLayout) + "-" + rand.Text()[:8]
}
