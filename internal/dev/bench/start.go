package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/acctd/acctd/record"
)

// rounds is how often each short command runs. They take turns, and the figures are medians.
const rounds = 11

// timings are the costs of a command's runs, in milliseconds.
type timings struct{ wall, cpu []float64 }

func (t *timings) run(cmd *exec.Cmd) error {
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%v: %w", cmd.Args, err)
	}
	t.wall = append(t.wall, time.Since(began).Seconds()*1e3)
	t.cpu = append(t.cpu, (cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds()*1e3)
	return nil
}

func median(figures []float64) float64 { return slices.Sorted(slices.Values(figures))[len(figures)/2] }

func benchStart() error {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	one := func() *exec.Cmd { return current.command(dir, "run", "--quiet", "--peak", "exact", "--", "true") }
	var slurm, cold, warm timings
	for range rounds {
		if err := errors.Join(slurm.run(exec.Command("srun", "true")), cold.run(one())); err != nil {
			return err
		}
		holder, err := current.startJob(1, sleeping, "--peak", "exact")
		if err != nil {
			return err
		}
		if err := errors.Join(warm.run(one()), holder.stop(record.Exact)); err != nil {
			return err
		}
	}
	fmt.Printf("start: ms from start to exit, median of %d\n", rounds)
	const row = "  %-40s %6.1f   %s\n"
	fmt.Printf(row, "srun true, "+slurmVersion(), median(slurm.wall), "")
	fmt.Printf(row, "acctd run -- true, tracker loaded", median(warm.wall),
		"over srun: "+verdict(median(warm.wall)/median(slurm.wall), 1))
	fmt.Printf(row, "acctd run -- true, tracker not loaded", median(cold.wall),
		"over srun: "+verdict(median(cold.wall)/median(slurm.wall), 2))
	return checkRecords(dir, 2*rounds, record.Exact)
}

func benchLaunch() error {
	var xargs timings
	var ours [2]timings
	sources := [...]record.Source{record.Exact, record.Estimate}
	var dirs [len(sources)]string
	for i := range dirs {
		dir, err := os.MkdirTemp(".", "state")
		if err != nil {
			return err
		}
		dirs[i] = dir
	}
	for range rounds {
		err := xargs.run(exec.Command("sh", "-c", "seq 512 | xargs -P512 -n1 true"))
		for i, source := range sources {
			cmd := current.command(dirs[i], "run", "-n", "512", "--peak", string(source), "--", "true")
			cmd.Stderr = nil // the summary is made, and dropped
			err = errors.Join(err, ours[i].run(cmd))
		}
		if err != nil {
			return err
		}
	}
	fmt.Printf("launch: ms of CPU for 512 tasks, theirs included, median of %d\n", rounds)
	const row = "  %-42s %6.0f   %s\n"
	fmt.Printf(row, "seq 512 | xargs -P512 -n1 true", median(xargs.cpu), "")
	for i, source := range sources {
		if err := checkRecords(dirs[i], 512*rounds, source); err != nil {
			return err
		}
		cpu := median(ours[i].cpu)
		fmt.Printf(row, "acctd run -n 512 --peak "+source+" -- true", cpu,
			"over xargs: "+verdict(cpu/median(xargs.cpu), 1.5))
	}
	return nil
}
