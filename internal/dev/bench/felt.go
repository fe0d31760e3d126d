package main

// What a user's program feels: how much longer it takes, and how long it is held up at once.

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// runTimed prints the milliseconds that a shell command takes. So the start and the end of acctd itself stay out.
func runTimed(script string) error {
	var took timings
	err := took.run(exec.Command("sh", "-c", script))
	if err == nil {
		fmt.Println(took.wall[0])
	}
	return err
}

// runSpinner prints the longest gap in each second of spinning, in microseconds.
func runSpinner(window time.Duration) {
	began := time.Now()
	gaps := make([]time.Duration, window/time.Second)
	for last, now := time.Duration(0), time.Since(began); now < window.Truncate(time.Second); last, now = now, time.Since(began) {
		gaps[now/time.Second] = max(gaps[now/time.Second], now-last)
	}
	for _, gap := range gaps {
		fmt.Println(gap.Microseconds())
	}
}

// printed runs this program as some ranks, bare or under acctd, and returns the numbers that they print.
func printed(stateDir string, ranks int, args ...string) (numbers []float64, err error) {
	cmd := exec.Command("sh", append([]string{"-c", `for _ in $(seq $0); do ./bench "$@" & done; wait`, strconv.Itoa(ranks)}, args...)...)
	if stateDir != "" {
		cmd = current.command(stateDir, append([]string{"run", "-q", "--peak", "exact", "-n", strconv.Itoa(ranks), "--", "./bench"}, args...)...)
	}
	text, err := cmd.Output()
	for field := range strings.FieldsSeq(string(text)) {
		number, failed := strconv.ParseFloat(field, 64)
		numbers, err = append(numbers, number), errors.Join(err, failed)
	}
	if len(numbers) < ranks {
		err = errors.Join(err, fmt.Errorf("%q printed %q", args, text))
	}
	return numbers, err
}

// compareProgram has a program take turns with and without acctd, and prints the mean slowdown with its interval of 95%.
func compareProgram(name, script string, ranks, pairs int) error {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	var sum, squares float64
	var bare []float64
	for pair := range pairs {
		var took [2]float64
		for turn := range 2 {
			with := (pair + turn) % 2
			all, err := printed([]string{"", dir}[with], ranks, "timed", script)
			if err != nil {
				return err
			}
			took[with] = slices.Max(all)
		}
		ratio := math.Log(took[1] / took[0])
		sum, squares, bare = sum+ratio, squares+ratio*ratio, append(bare, took[0])
	}
	n := float64(pairs)
	margin := 2 * math.Sqrt((squares-sum*sum/n)/(n-1)/n)
	fmt.Printf("  %-28s %5.0f ms   %+.1f%% ± %.1f\n", name, median(bare), 100*math.Expm1(sum/n), 100*margin)
	return checkRecords(dir, pairs*ranks, record.Exact)
}

func benchApps(pairs int) error {
	fmt.Printf("apps: the time without acctd, and the slowdown with it, from %d pairs; the target is 1%%\n", pairs)
	return errors.Join(
		compareProgram("LAMMPS", "exec lmp -var cells 10 -var steps 60 -log none -screen none -in melt.lammps", 1, pairs),
		compareProgram("a compile", "exec cc -O2 -c -o /dev/null workload.c", 1, pairs),
		compareProgram("a memory-bound loop", "exec ./bench stream", 1, pairs),
	)
}

// runStream passes over more memory than any cache holds.
func runStream() {
	numbers := make([]int64, 8<<20)
	for range 32 {
		for i := range numbers {
			numbers[i] += int64(i)
		}
	}
	runtime.KeepAlive(numbers)
}

// compareIdleDaemon has a program that is no task take turns with and without a daemon that has none.
func compareIdleDaemon(script string) error {
	var took [2]timings
	for turn := range 12 {
		stop := func() error { return nil }
		if turn%2 == 1 {
			dir, err := os.MkdirTemp(".", "state")
			if err != nil {
				return err
			}
			daemon, err := current.startDaemon(dir)
			if err != nil {
				return err
			}
			stop = func() error { return daemon.stop(record.Exact) }
		}
		time.Sleep(2500 * time.Millisecond) // by then it has detached its hook
		var err error
		for range 15 {
			err = errors.Join(err, took[turn%2].run(exec.Command("sh", "-c", script)))
		}
		if err := errors.Join(err, stop()); err != nil {
			return err
		}
	}
	fmt.Printf("  page faults beside an idle daemon: %+.1f%%, between the medians of %d runs\n",
		100*(median(took[1].cpu)/median(took[0].cpu)-1), len(took[0].cpu))
	return nil
}

// benchSite needs neither Slurm nor a box, and fills every CPU.
func benchSite(window time.Duration) error {
	cpus := runtime.NumCPU()
	fmt.Printf("site: what acctd costs on these %d CPUs\n", cpus)
	faults := "exec ./workload" + strings.Repeat(" anon=16 free", 4)
	if err := errors.Join(compareProgram("page faults on every CPU", faults, cpus, 60), compareIdleDaemon(faults)); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	for i, stateDir := range []string{"", dir} {
		gaps, err := printed(stateDir, cpus, "-window", window.String(), "spinner")
		if err != nil {
			return err
		}
		fmt.Printf("  a spinning rank's longest pause in a second, %-7s acctd: median %.0f µs, at most %.0f µs\n",
			[]string{"without", "with"}[i], median(gaps), slices.Max(gaps))
	}
	busy, err := current.startJob(cpus, active, "--peak", "exact")
	if err != nil {
		return err
	}
	time.Sleep(warmUp)
	before, errBefore := busy.cpu()
	time.Sleep(window)
	after, errAfter := busy.cpu()
	fmt.Printf("  the collector, with an active task for each CPU: %.3f%% of one CPU\n", 100*float64(after-before)/float64(window))
	return errors.Join(errBefore, errAfter, busy.stop(record.Exact))
}
