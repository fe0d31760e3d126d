// Withoutpidfd becomes a command for which pidfd_open and clone3 answer ENOSYS. It is run by scripts/without-pidfd.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/acctd/acctd/internal/dev/syscallfilter"
)

func main() {
	fmt.Fprintln(os.Stderr, "without-pidfd:", become(os.Args[1:]))
	os.Exit(125)
}

// become returns only if it fails.
func become(command []string) error {
	if len(command) == 0 {
		return errors.New("no command was given")
	}
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	if err := syscallfilter.RefuseOnThread(syscallfilter.MissingOnRHEL8()); err != nil {
		return err
	}
	return fmt.Errorf("running %s: %w", path, syscall.Exec(path, command, os.Environ()))
}
