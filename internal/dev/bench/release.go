package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/acctd/acctd/record"
)

// benchRelease sets this build beside the last release.
func benchRelease(window time.Duration) error {
	fmt.Printf("release: this build beside the last release\n  %-52s %8s %8s %6s\n", "", "release", "build", "ratio")
	return errors.Join(comparePolls(window), compareLaunches(), compareDaemons())
}

func printPair(what string, release, build float64) {
	fmt.Printf("  %-52s %8.2f %8.2f %6.2f\n", what, release, build, build/release)
}

func comparePolls(window time.Duration) error {
	const tasks = 256
	before, now := released.polling(tasks, active, record.Exact), current.polling(tasks, active, record.Exact)
	if _, err := sideBySide(window, tasks, before, now); err != nil {
		return err
	}
	printPair("poll of one of 256 active tasks, µs", before.us, now.us)
	printPair("  the collector's peak memory, MiB; target 0.7", before.peakBytes/(1<<20), now.peakBytes/(1<<20))
	return nil
}

// inTurns has the release and this build run rounds times each, and lets them take turns at going first.
func inTurns(run func(i int, b build) error) error {
	builds := [...]build{released, current}
	for round := range rounds {
		for turn := range builds {
			i := (round + turn) % len(builds)
			if err := run(i, builds[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func twoStateDirs() ([2]string, error) {
	first, errFirst := os.MkdirTemp(".", "state")
	second, errSecond := os.MkdirTemp(".", "state")
	return [2]string{first, second}, errors.Join(errFirst, errSecond)
}

func compareLaunches() error {
	const tasks = 512
	dirs, err := twoStateDirs()
	if err != nil {
		return err
	}
	var costs [2]timings
	err = inTurns(func(i int, b build) error {
		cmd := b.command(dirs[i], "run", "-n", strconv.Itoa(tasks), "--peak", "exact", "--", "true")
		cmd.Stderr = nil // the summary is made, and dropped
		return costs[i].run(cmd)
	})
	if err != nil {
		return err
	}
	printPair("acctd run -n 512 -- true, ms of CPU", median(costs[0].cpu), median(costs[1].cpu))
	return errors.Join(checkRecords(dirs[0], tasks*rounds, record.Exact), checkRecords(dirs[1], tasks*rounds, record.Exact))
}

func compareDaemons() (err error) {
	const tasks = 250
	dirs, err := twoStateDirs()
	if err != nil {
		return err
	}
	var daemons [2]*job
	for i, b := range [...]build{released, current} {
		daemon, failed := b.startDaemon(dirs[i])
		if failed != nil {
			return failed
		}
		daemon.tasks = make([]int, tasks*rounds) // stop expects a record for each
		daemons[i] = daemon
		defer func() { err = errors.Join(err, daemon.stop(record.Exact)) }()
	}
	var bare timings
	var wrappers [2]timings
	var daemonMS [2][]float64
	err = inTurns(func(i int, b build) error {
		job := "round" + strconv.Itoa(len(daemonMS[i]))
		rank := b.command(dirs[i], "exec", "--job", job, "--rank", "{}", "--", "true")
		script := fmt.Sprintf(`seq %d | xargs -P 8 -I{} "$@"`, tasks)
		before, errBefore := daemons[i].cpu()
		errRun := wrappers[i].run(exec.Command("sh", append([]string{"-c", script, "sh"}, rank.Args...)...))
		time.Sleep(300 * time.Millisecond) // for the last commit
		after, errAfter := daemons[i].cpu()
		daemonMS[i] = append(daemonMS[i], (after-before).Seconds()*1e3)
		return errors.Join(errBefore, errRun, errAfter, bare.run(exec.Command("sh", "-c", script, "sh", "true")))
	})
	if err != nil {
		return err
	}
	printPair("acctd exec -- true, ms of the daemon's CPU", median(daemonMS[0])/tasks, median(daemonMS[1])/tasks)
	printPair("  ms of the wrapper's CPU", median(wrappers[0].cpu)/tasks, median(wrappers[1].cpu)/tasks)
	overBare := func(i int) float64 { return (median(daemonMS[i]) + median(wrappers[i].cpu)) / median(bare.cpu) }
	printPair("  both over a bare launch; target 8", overBare(0), overBare(1))
	return nil
}

// startDaemon returns when the daemon answers.
func (b build) startDaemon(stateDir string, flags ...string) (*job, error) {
	daemon := &job{cmd: b.command(stateDir, append([]string{"serve"}, flags...)...), stateDir: stateDir}
	daemon.cmd.Stderr = nil
	if err := daemon.cmd.Start(); err != nil {
		return nil, err
	}
	daemon.collector = daemon.cmd.Process.Pid
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		status := b.command(stateDir, "status")
		status.Stderr = nil
		if status.Run() == nil {
			return daemon, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%s serve did not answer", b), daemon.cmd.Process.Kill())
}
