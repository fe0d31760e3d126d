// Package pidspace finds the processes that a caller names by pid. If the caller runs in a PID namespace of
// its own, as in a container, the daemon knows those processes by other numbers.
package pidspace

import (
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/base/procfile"
)

// Relatives yields the processes among which one that the caller has named may be.
type Relatives func(caller int) iter.Seq[int]

// Translator returns a function that gives our pid for one that the caller knows. If the caller has a namespace
// of its own, that must be the caller or one of the given relatives, and the result is -1 if it is neither.
func Translator(caller int, among Relatives) func(givenPID int) int {
	own := pidsByNamespace(caller)
	level := len(own) - 1
	if level <= 0 {
		return func(givenPID int) int { return givenPID }
	}
	ours := map[string]int{own[level]: caller}
	return func(givenPID int) int {
		if givenPID <= 0 {
			return givenPID
		}
		given := strconv.Itoa(givenPID)
		if pid, seen := ours[given]; seen {
			return pid
		}
		for pid := range among(caller) {
			if pids := pidsByNamespace(pid); len(pids) > level {
				ours[pids[level]] = pid
				if pids[level] == given {
					return pid
				}
			}
		}
		return -1
	}
}

// pidsByNamespace returns a process's pid in each namespace, from ours down to its own.
func pidsByNamespace(pid int) []string {
	status, _ := procfile.Read(strconv.Itoa(pid) + "/status")
	return strings.Fields(procfile.Value(status, "NSpid"))
}

// Children yields the children of each thread, the youngest first, since a caller often names one that it has just forked.
func Children(parent int) iter.Seq[int] {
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

// Ancestors yields a process's parent, that one's parent, and so on.
func Ancestors(pid int) iter.Seq[int] {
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
