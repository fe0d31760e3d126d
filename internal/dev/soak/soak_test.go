//go:build soak

package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	taskCount = flag.Int("tasks", 200_000, "tasks to run, at least")
	killCount = flag.Int("kills", 100, "times to kill the daemon")
	seed      = flag.Uint64("seed", 1, "seed of the mix and of the faults")
	limit     = flag.Duration("limit", 45*time.Minute, "time after which the soak stops and fails")
)

const launchers = 4

// The faults fall in this part of the run. One daemon serves all the rest, so that a leak can show.
const faultsFrom, faultsUntil = 0.1, 0.6

func TestMain(m *testing.M) {
	if socket := os.Getenv(floodVariable); socket == "" {
		m.Run()
	} else if !flood(socket) {
		os.Exit(1)
	}
}

func TestSoak(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), *limit)
	defer cancel()
	n := startNode(t)
	launches := plan(rand.New(rand.NewPCG(*seed, 1)), *taskCount)
	var next atomic.Int64
	progress := func() float64 { return float64(next.Load()) / float64(len(launches)) }

	// A launch waits for the faults that are due before it, so a short soak gets all of them too.
	faults := planFaults(rand.New(rand.NewPCG(*seed, 2)), *killCount)
	var faultsDone atomic.Int64
	faultsLag := func() bool {
		overdue := int(faultsDone.Load()) + 1
		return overdue < len(faults) && faults[overdue].at < progress()
	}

	begun := time.Now()
	var all errgroup.Group
	for range launchers {
		all.Go(func() error {
			for ctx.Err() == nil {
				if faultsLag() {
					time.Sleep(10 * time.Millisecond)
					continue
				}
				i := int(next.Add(1)) - 1
				if i >= len(launches) {
					break
				}
				launches[i].run(ctx, n)
				if i%8 == 0 {
					launches[i].bare = timeBareLaunch(ctx, n)
				}
			}
			return nil
		})
	}
	reach := func(part float64) {
		for progress() < part && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
	}
	for _, f := range faults {
		reach(f.at)
		f.apply(n)
		faultsDone.Add(1)
	}
	var vitals []vitals
	for _, part := range []float64{0.7, 0.8, 0.9, 1} {
		reach(part)
		vitals = append(vitals, n.vitals())
		t.Logf("at %3.0f%%: %+v", 100*part, vitals[len(vitals)-1])
	}
	_ = all.Wait()
	if ctx.Err() != nil {
		t.Fatalf("not finished within %v", *limit)
	}
	t.Logf("%d launches in %v, with %d kills of the daemon, %d prunes and %d floods",
		len(launches), time.Since(begun).Round(time.Second), n.kills, n.pruned, n.flooded)

	logLaunchTimes(t, launches)
	n.checkPromises(launches)
}

func logLaunchTimes(t *testing.T, launches []*launch) {
	var ours, bare [10]time.Duration
	for i := range ours {
		var took, yardstick []time.Duration
		for _, l := range launches[i*len(launches)/10 : (i+1)*len(launches)/10] {
			if l.kind.name == "short" {
				took = append(took, l.took)
			}
			if l.bare > 0 {
				yardstick = append(yardstick, l.bare)
			}
		}
		ours[i], bare[i] = median(took), median(yardstick)
	}
	t.Logf("median launch of short tasks in each tenth: %v; last over first %.2f", ours, float64(ours[9])/float64(ours[0]))
	t.Logf("the same without acctd: %v; last over first %.2f", bare, float64(bare[9])/float64(bare[0]))
}

func median(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[len(times)/2].Round(time.Millisecond)
}
