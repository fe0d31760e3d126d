package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// warmUp keeps the launch and the first polls, which open files, out of the window.
var warmUp = 6 * time.Second

// collector is a collector whose cost is measured.
type collector struct {
	start  func() (*job, error)
	source record.Source

	job       *job
	us        float64 // CPU time per task per poll
	peakBytes float64
}

func (b build) polling(tasks int, work string, source record.Source) *collector {
	return &collector{source: source, start: func() (*job, error) {
		return b.startJob(tasks, work, "--interval", "1s", "--peak", string(source))
	}}
}

// floorCost is CPU time per task per poll.
type floorCost struct {
	us    float64 // once a second, as a collector reads
	hotUS float64 // again at once, with the processor's caches warm and no statistics to flush
}

// sideBySide runs the collectors for one window. The floor has active tasks of its own, since
// whoever first reads a cgroup pays for flushing its statistics.
func sideBySide(window time.Duration, tasks int, collectors ...*collector) (cost floorCost, err error) {
	unpolled := &collector{source: record.Exact, start: func() (*job, error) {
		return current.startJob(tasks, active, "--interval", "24h", "--peak", "exact")
	}}
	for _, c := range append(collectors, unpolled) {
		c.job, err = c.start()
		if err != nil {
			return cost, err
		}
		defer func() { err = errors.Join(err, c.job.stop(c.source)) }()
	}
	bare, err := openFloor(unpolled.job.tasks)
	defer bare.close()
	if err != nil {
		return cost, err
	}
	time.Sleep(warmUp)
	_, err = bare.poll()
	cpuUS := func(c *collector) float64 {
		used, failed := c.job.cpu()
		err = errors.Join(err, failed)
		return float64(used) / 1e3
	}
	for _, c := range collectors {
		c.us = cpuUS(c)
	}
	polls, began := max(int(window/time.Second), 1), time.Now()
	reads := float64(polls * tasks)
	for i := range polls {
		time.Sleep(time.Until(began.Add(time.Duration(i)*time.Second + time.Second/2)))
		cold, failed := bare.poll()
		hot, _ := bare.poll()
		cost.us += float64(cold) / 1e3 / reads
		cost.hotUS += float64(hot) / 1e3 / reads
		err = errors.Join(err, failed)
	}
	time.Sleep(time.Until(began.Add(time.Duration(polls) * time.Second)))
	for _, c := range collectors {
		c.us = (cpuUS(c) - c.us) / reads
		var failed error
		c.peakBytes, failed = c.job.peakBytes()
		err = errors.Join(err, failed)
	}
	return cost, err
}

func slurmVersion() string {
	text, _ := exec.Command("srun", "--version").Output()
	_, version, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
	return "Slurm " + version
}

func benchPoll(window time.Duration) error {
	const tasks = 64
	fmt.Printf("poll: µs of the whole collector's CPU per task per poll, %d tasks at 1 s for %v\n", tasks, window)
	for _, c := range []struct {
		name, work string
		target     float64
	}{{"active", active, 0.2}, {"sleeping", sleeping, 0.05}} {
		slurm := &collector{start: func() (*job, error) { return startSlurm(tasks, c.work) }}
		exact, before := current.polling(tasks, c.work, record.Exact), released.polling(tasks, c.work, record.Exact)
		estimated := current.polling(tasks, c.work, record.Estimate)
		bare, err := sideBySide(window, tasks, slurm, exact, before, estimated)
		if err != nil {
			return err
		}
		row := func(who string, us float64) {
			fmt.Printf("  %-34s %7.1f   over Slurm: %s\n", c.name+", "+who, us, verdict(us/slurm.us, c.target))
		}
		fmt.Printf("  %-34s %7.1f\n", c.name+", "+slurmVersion(), slurm.us)
		row("acctd", exact.us)
		row("acctd --peak estimate", estimated.us)
		row("the release", before.us)
		if c.work == active {
			row("reading four files", bare.us)
		}
	}
	return nil
}

func benchScale(window time.Duration, sizes []int) error {
	fmt.Printf("scale: µs of the whole collector's CPU per task per poll, at 1 s for %v, and its peak memory\n", window)
	fmt.Printf("  %5s %9s %7s %6s  %-26s %s\n", "tasks", "sleeping", "active", "floor", "active over floor", "MiB")
	peaks, activeUS := make([]float64, len(sizes)), make([]float64, len(sizes))
	for i, tasks := range sizes {
		idle, busy := current.polling(tasks, sleeping, record.Exact), current.polling(tasks, active, record.Exact)
		bare, err := sideBySide(window, tasks, idle, busy)
		if err != nil {
			return err
		}
		peaks[i], activeUS[i] = max(idle.peakBytes, busy.peakBytes), busy.us
		const baseTasks, baseMiB, moreKiB = 256, 40, 16
		allowed := baseMiB + float64(max(tasks-baseTasks, 0))*moreKiB/1024
		fmt.Printf("  %5d %9.1f %7.1f %6.1f  %-26s %s\n", tasks, idle.us, busy.us, bare.us,
			verdict(busy.us/bare.us, 3), verdict(peaks[i]/(1<<20), allowed))
	}
	if last := len(sizes) - 1; sizes[last] > sizes[0] {
		each := (peaks[last] - peaks[0]) / float64(sizes[last]-sizes[0]) / 1024
		fmt.Printf("  KiB for each task from %d to %d: %s\n", sizes[0], sizes[last], verdict(each, 16))
		fmt.Printf("  an active poll at %d over one at %d: %s\n", sizes[last], sizes[0], verdict(activeUS[last]/activeUS[0], 1.5))
	}
	return nil
}
