// Acctd tells what each rank of a job really used. Run "acctd help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/timezone"
)

func main() {
	time.Local = timezone.Local(os.Getenv)
	os.Exit(execute(context.Background(), os.Args, os.Stdin, os.Stdout, os.Stderr))
}

// exitError ends acctd with a given status. It prints nothing if it has no cause.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.cause.Error()
}

func (e exitError) Unwrap() error { return e.cause }

// passesStatusOn is the annotation of a command that exits with the status of the program that it runs.
// When such a command fails itself, it exits with 125, so that a script can tell the two apart.
const passesStatusOn = "passes-status-on"

// execute runs one command line, the program's name included, and returns the exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(args[1:])
	if filepath.Base(args[0]) == "sacct" {
		root.SetArgs(append([]string{"acct"}, args[1:]...))
	}
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit := exitError{1, err}
	if _, ok := cmd.Annotations[passesStatusOn]; ok {
		exit.status = 125
	}
	errors.As(err, &exit)
	if exit.cause != nil {
		fmt.Fprintln(stderr, "acctd:", strings.Join(strings.Fields(err.Error()), " "))
	}
	return exit.status
}
