package main

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// benchRanks runs many short ranks inside one task, under the release, which does not see them, and under this build.
// The difference is all that a rank costs: the hooks, its record and its history.
func benchRanks() error {
	const ranks = 2000
	script := fmt.Sprintf(`i=0; while [ $i -lt %d ]; do PMI_RANK=$i ./workload; i=$((i+1)); done`, ranks)
	costs, dirs, err := compareTasks(rounds, "sh", "-c", script)
	if err != nil {
		return err
	}
	listed, err := current.command(dirs[1], "ranks", "--json").Output()
	if found := bytes.Count(listed, []byte(`"launch":"pmi-`)); err != nil || found != ranks*rounds {
		return errors.Join(err, fmt.Errorf("%d of %d ranks have a record", found, ranks*rounds))
	}
	before, now := median(costs[0].cpu)/ranks, median(costs[1].cpu)/ranks
	fmt.Printf("ranks: ms of CPU for each of %d ranks in one task, the collector included\n", ranks)
	fmt.Printf("  the release %.3f, this build %.3f, added %s\n", before, now, verdict(now-before, 0.5))
	return nil
}

// benchMake builds a source tree inside a task, under the release and under this build.
func benchMake(source string) error {
	const builds = 21
	script := `mkdir built && make -s -j "$1" -C "$0" OUT="$PWD/built" && rm -r built`
	costs, _, err := compareTasks(builds, "sh", "-c", script, source, strconv.Itoa(runtime.NumCPU()))
	if err != nil {
		return err
	}
	ratios := make([]float64, builds)
	for i := range ratios {
		ratios[i] = costs[1].wall[i] / costs[0].wall[i]
	}
	fmt.Printf("  make -j: the release %.0f ms, this build %.0f ms; %% slower, the median of %d pairs: %s\n",
		median(costs[0].wall), median(costs[1].wall), builds, verdict(100*(median(ratios)-1), 2))
	return nil
}

// compareTasks runs a command as a task, with the release and this build taking turns. Only the tracker of the
// one whose turn it is is loaded. Its daemon loads that, and is not timed while it does.
func compareTasks(times int, command ...string) (costs [2]timings, dirs [2]string, err error) {
	dirs, err = twoStateDirs()
	for round := 0; round < times && err == nil; round++ {
		for turn := range 2 {
			i := (round + turn) % 2
			err = errors.Join(err, [...]build{released, current}[i].timeTask(dirs[i], &costs[i], command))
		}
	}
	return costs, dirs, err
}

func (b build) timeTask(stateDir string, into *timings, command []string) error {
	daemon, err := b.startDaemon(stateDir)
	if err != nil {
		return err
	}
	before, errBefore := daemon.cpu()
	errRun := into.run(b.command(stateDir, append([]string{"run", "--quiet", "--"}, command...)...))
	time.Sleep(300 * time.Millisecond) // for the last commit
	after, errAfter := daemon.cpu()
	errStop := errors.Join(daemon.cmd.Process.Signal(syscall.SIGTERM), daemon.cmd.Wait())
	if err := errors.Join(errBefore, errRun, errAfter, errStop); err != nil {
		return err
	}
	into.cpu[len(into.cpu)-1] += (after - before).Seconds() * 1e3
	return nil
}
