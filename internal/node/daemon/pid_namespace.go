package daemon

// A client on a kernel without pidfd_open names processes by their pids. If it runs in a container with a
// PID namespace of its own, the daemon knows those processes by other numbers. This file finds them.

import (
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/base/procfile"
)

// relatives yields the processes among which one that the caller has named may be.
type relatives func(caller int) iter.Seq[int]

// translatePID returns our pid for the process that the caller knows as givenPID. If the caller has a namespace
// of its own, that must be the caller or one of the given relatives, and the result is -1 if it is neither.
func translatePID(caller, givenPID int, among relatives) int {
	own := pidsByNamespace(caller)
	level := len(own) - 1
	if level <= 0 || givenPID <= 0 {
		return givenPID
	}
	given := strconv.Itoa(givenPID)
	if own[level] == given {
		return caller
	}
	for pid := range among(caller) {
		if pids := pidsByNamespace(pid); len(pids) > level && pids[level] == given {
			return pid
		}
	}
	return -1
}

// pidsByNamespace returns a process's pid in each namespace, from ours down to its own.
func pidsByNamespace(pid int) []string {
	status, _ := procfile.Read(strconv.Itoa(pid) + "/status")
	return strings.Fields(procfile.Value(status, "NSpid"))
}

// children yields the children of each thread, the youngest first, since a caller names one that it has just forked.
func children(parent int) iter.Seq[int] {
	return func(yield func(int) bool) {
		lists, _ := filepath.Glob("/proc/" + strconv.Itoa(parent) + "/task/*/children")
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for _, field := range slices.Backward(strings.Fields(string(text))) {
				if pid, err := strconv.Atoi(field); err == nil && !yield(pid) {
					return
				}
			}
		}
	}
}

// maxAncestors ends the walk up from a process even if reused pids have made it circular.
const maxAncestors = 64

// ancestors yields a process's parent, that one's parent, and so on.
func ancestors(pid int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for range maxAncestors {
			status, _ := procfile.Read(strconv.Itoa(pid) + "/status")
			pid, _ = strconv.Atoi(procfile.Value(status, "PPid"))
			if pid == 0 || !yield(pid) {
				return
			}
		}
	}
}
