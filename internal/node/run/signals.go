package run

import (
	"slices"
	"syscall"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/record"
)

// Interrupted reports whether a job's status comes from SIGINT, and not from a task's own "exit 130". The
// process must then die of that signal too: a shell goes on with its script after a command that exits.
func Interrupted(result gather.Result) bool {
	const status = 128 + int(syscall.SIGINT)
	exitedSo := func(task record.Task) bool { return task.ExitCode == record.Known(int64(status)) }
	diedSo := func(task record.Task) bool { return task.Signal == record.Known(int64(syscall.SIGINT)) }
	if result.Status != status {
		return false
	}
	return slices.ContainsFunc(result.Tasks, diedSo) || !slices.ContainsFunc(result.Tasks, exitedSo)
}
