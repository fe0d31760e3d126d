package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// The arguments of workload. An active task has used its CPU and changed its memory at every poll.
const (
	sleeping = "hold=2000000"
	active   = "pulse=500"
)

// job is a launcher whose tasks run until it is stopped.
type job struct {
	cmd       *exec.Cmd
	stateDir  string // of acctd
	collector int    // the parent of the tasks
	tasks     []int
}

// build is the path of an acctd binary.
type build string

const (
	current  build = "./acctd"
	released build = "./release/acctd"
)

// command returns a command that uses the given state directory, and a daemon only if that serves it.
func (b build) command(stateDir string, args ...string) *exec.Cmd {
	global := []string{"--state-dir", stateDir, "--config", os.DevNull, "--socket", stateDir + "/socket"}
	cmd := exec.Command(string(b), append(global, args...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

func (b build) startJob(tasks int, work string, flags ...string) (*job, error) {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return nil, err
	}
	args := append([]string{"run", "--quiet", "-n", strconv.Itoa(tasks)}, flags...)
	j := &job{cmd: b.command(dir, append(args, "--", "./workload", work)...), stateDir: dir}
	return j, j.start(tasks, "acctd")
}

func startSlurm(tasks int, work string) (*job, error) {
	j := &job{cmd: exec.Command("srun", "-Q", "-n", strconv.Itoa(tasks), "./workload", work)}
	return j, j.start(tasks, "slurmstepd")
}

// start returns when a collector with this name is the parent of all the tasks.
func (j *job) start(tasks int, name string) error {
	if err := j.cmd.Start(); err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(300 * time.Millisecond) {
		all, _ := procfs.AllProcs()
		names, children := map[int]string{}, map[int][]int{}
		for _, proc := range all {
			if stat, err := proc.Stat(); err == nil {
				names[stat.PID] = stat.Comm
				if stat.Comm == "workload" {
					children[stat.PPID] = append(children[stat.PPID], stat.PID)
				}
			}
		}
		for parent, pids := range children {
			if names[parent] == name && len(pids) == tasks && (j.stateDir == "" || parent == j.cmd.Process.Pid) {
				j.collector, j.tasks = parent, pids
				return nil
			}
		}
	}
	return fmt.Errorf("%v did not start its %d tasks", j.cmd.Args, tasks)
}

// stop ends the job, and checks that what was measured was a collector at work.
func (j *job) stop(want record.Source) error {
	_ = j.cmd.Process.Signal(syscall.SIGTERM)
	_ = j.cmd.Wait()
	if j.stateDir == "" {
		return nil
	}
	return checkRecords(j.stateDir, len(j.tasks), want)
}

func checkRecords(stateDir string, tasks int, want record.Source) error {
	text, err := current.command(stateDir, "tasks", "--json").Output()
	good := 0
	for line := range bytes.Lines(text) {
		var task record.Task
		err = errors.Join(err, json.Unmarshal(line, &task))
		if task.State.Final() && task.MaxRSSSource == want {
			good++
		}
	}
	if err == nil && good != tasks {
		err = fmt.Errorf("%d of %d tasks have a final record with an %s peak; see acctd doctor", good, tasks, want)
	}
	return err
}

// cpu returns the time that all the collector's threads have used, those that have ended included.
func (j *job) cpu() (time.Duration, error) {
	const scheduledTime = 2 // CPUCLOCK_SCHED, as in clock_getcpuclockid
	return clock(int32(^j.collector<<3 | scheduledTime))
}

func clock(id int32) (time.Duration, error) {
	var now unix.Timespec
	err := unix.ClockGettime(id, &now)
	return time.Duration(now.Nano()), err
}

// peakBytes returns the most that the collector has had resident, its mapped binary included.
func (j *job) peakBytes() (float64, error) {
	proc, err := procfs.NewProc(j.collector)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmHWM), err
}
