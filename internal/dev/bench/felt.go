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

	"golang.org/x/sys/unix"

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

// slowdown collects pairs of times, without and with acctd.
type slowdown struct {
	sum, squares float64 // of the logarithms of the ratios
	bare         []float64
}

// measure has each go first in every other pair.
func (s *slowdown) measure(pairs int, timeOf func(withAcctd bool) (float64, error)) (err error) {
	for pair := range pairs {
		var took [2]float64
		for turn := range 2 {
			with := (pair + turn) % 2
			if took[with], err = timeOf(with == 1); err != nil {
				return err
			}
		}
		ratio := math.Log(took[1] / took[0])
		s.sum, s.squares, s.bare = s.sum+ratio, s.squares+ratio*ratio, append(s.bare, took[0])
	}
	return nil
}

// print gives the mean with its interval of 95%.
func (s *slowdown) print(name string) {
	n := float64(len(s.bare))
	margin := 2 * math.Sqrt((s.squares-s.sum*s.sum/n)/(n-1)/n)
	fmt.Printf("  %-36s %5.0f ms   %+.1f%% ± %.1f\n", name, median(s.bare), 100*math.Expm1(s.sum/n), 100*margin)
}

// compareProgram has a program take turns with and without acctd.
func compareProgram(name, script string, ranks, pairs int) error {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	var s slowdown
	err = s.measure(pairs, func(withAcctd bool) (float64, error) {
		stateDir := ""
		if withAcctd {
			stateDir = dir
		}
		all, err := printed(stateDir, ranks, "timed", script)
		return slices.Max(append(all, 0)), err
	})
	if err != nil {
		return err
	}
	s.print(name)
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
func compareIdleDaemon(script string, pairs int) error {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	var s slowdown
	err = s.measure(pairs, func(withAcctd bool) (_ float64, err error) {
		if withAcctd {
			daemon, failed := current.startDaemon(dir)
			if failed != nil {
				return 0, failed
			}
			defer func() { err = errors.Join(err, daemon.stop(record.Exact)) }()
		}
		var took timings
		for began := time.Now(); err == nil && len(took.cpu) < 11; {
			err = took.run(exec.Command("sh", "-c", script))
			if time.Since(began) < 2300*time.Millisecond { // by then it has detached its hook
				took = timings{}
			}
		}
		if err != nil {
			return 0, err
		}
		return median(took.cpu), nil
	})
	if err == nil {
		s.print("page faults beside an idle daemon")
	}
	return err
}

// comparePauses keeps a spinning rank and its collector on one CPU, as on a full node, so that each poll interrupts it.
func comparePauses(window time.Duration) error {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	runtime.LockOSThread() // children inherit the CPUs of the thread that starts them
	defer runtime.UnlockOSThread()
	var all, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &all); err != nil {
		return err
	}
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		return err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &all) }()
	for i, stateDir := range []string{"", dir} {
		gaps, err := printed(stateDir, 1, "-window", window.String(), "spinner")
		if err != nil {
			return err
		}
		fmt.Printf("  a spinning rank's longest pause in a second, %-7s acctd: median %.0f µs, at most %.0f µs\n",
			[]string{"without", "with"}[i], median(gaps), slices.Max(gaps))
	}
	return nil
}

// benchSite needs neither Slurm nor a box, and fills every CPU.
func benchSite(window time.Duration) error {
	cpus := runtime.NumCPU()
	fmt.Printf("site: what acctd costs on these %d CPUs\n", cpus)
	faults := "exec ./workload" + strings.Repeat(" anon=16 free", 4)
	err := errors.Join(compareProgram("page faults on every CPU", faults, cpus, 60), compareIdleDaemon(faults, 20), comparePauses(window))
	if err != nil {
		return err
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
