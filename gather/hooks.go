package gather

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather/internal/launch"
	"github.com/acctd/acctd/record"
)

const (
	// maxHooks is the most prologs that run at once.
	maxHooks = 256
	// maxPrologOutput is how much of a prolog's output is read.
	maxPrologOutput = 1 << 20
)

// runProlog returns the task's environment as the prolog changed it, and how the prolog ended.
func (a *attempt) runProlog(ctx context.Context, env []string) ([]string, Exit) {
	// A file, unlike a pipe, does not make us wait for whatever the prolog left running.
	fd, err := unix.MemfdCreate("prolog", unix.MFD_CLOEXEC)
	if err != nil {
		a.fail(ctx, fmt.Errorf("task prolog: %w", err))
		return env, Exit{}
	}
	output := os.NewFile(uintptr(fd), "prolog")
	defer output.Close()
	exit := a.runHook(ctx, "task prolog", a.plan.prolog, env, output)
	text, _ := io.ReadAll(io.NewSectionReader(output, 0, maxPrologOutput))
	changes, printed := readProlog(string(text))
	_, _ = a.plan.Stdout.WriteString(printed)
	return withVariables(env, changes...), exit
}

// readProlog splits a prolog's output into changes for [withVariables] and text to print.
func readProlog(output string) (changes []string, printed string) {
	var rest strings.Builder
	for line := range strings.Lines(output) {
		verb, argument, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		name, value, assigns := strings.Cut(argument, "=")
		name = strings.TrimSpace(name)
		switch {
		case verb == "export" && assigns && name != "" && !strings.Contains(argument, "\x00"):
			changes = append(changes, name+"="+value)
		case verb == "unset" && !assigns && name != "":
			changes = append(changes, name)
		case verb == "print":
			rest.WriteString(argument + "\n")
		default:
			rest.WriteString(line)
		}
	}
	return changes, rest.String()
}

func (a *attempt) runEpilog(ctx context.Context, env []string) {
	a.runHook(ctx, "task epilog", a.plan.epilog, env, a.plan.Stdout)
}

// runHook runs a prolog or epilog in the step's aux leaf, and tells the user if it fails.
func (a *attempt) runHook(ctx context.Context, kind, path string, env []string, stdout *os.File) Exit {
	child, _, err := a.start(ctx, nil, launch.Command{
		Path: path, Args: []string{path}, Env: env, Dir: a.plan.Dir,
		Stdio: [3]*os.File{a.devNull, stdout, a.plan.Stderr},
	})
	exit := Exit{Code: record.Known(int64(StartStatus(err)))}
	if child != nil {
		exit, _ = a.reap(ctx, child)
		a.noticeCancel(ctx, exit)
	}
	if err != nil {
		fmt.Fprintf(a.plan.Stderr, "acctd: %s: %v\n", kind, err)
	} else if status := exit.Status().Or(0); status != 0 && !a.isStopped() {
		fmt.Fprintf(a.plan.Stderr, "acctd: %s %q failed with status %d\n", kind, path, status)
	}
	return exit
}
