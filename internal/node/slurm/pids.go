package slurm

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/gather"
)

// taskProcesses returns a function that finds the process behind a task's pid in the sender's report. A job
// can have a PID namespace of its own, which slurmstepd is in too, and its pids then differ from ours.
func (s Sender) taskProcesses() func(pid int) gather.Process {
	level := len(pidsByNamespace(s.PID)) - 1
	ours := map[int]int{}
	if level > 0 {
		lists, _ := filepath.Glob("/proc/" + strconv.Itoa(s.PID) + "/task/*/children")
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for field := range strings.FieldsSeq(string(text)) {
				child, _ := strconv.Atoi(field)
				if pids := pidsByNamespace(child); len(pids) > level {
					ours[int(pids[level])] = child
				}
			}
		}
	}
	return func(pid int) gather.Process {
		if level > 0 {
			pid = ours[pid]
		}
		return s.process(pid)
	}
}

// pidsByNamespace returns a process's pid in each namespace, from ours down to its own.
func pidsByNamespace(pid int) []uint64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	status, _ := process.NewStatus()
	return status.NSpids
}
