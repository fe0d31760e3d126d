package launch

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sampler"
)

// Reap collects a child that has exited, and frees its handle.
func (p *Process) Reap() (syscall.WaitStatus, sampler.Exit, error) {
	defer p.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reaped = true
	var status syscall.WaitStatus
	err := error(syscall.EINTR)
	used := sampler.Reap(p.PID, func(usage *syscall.Rusage) {
		for errors.Is(err, syscall.EINTR) {
			_, err = syscall.Wait4(p.PID, &status, 0, usage)
		}
	})
	if err != nil {
		return 0, sampler.Exit{}, fmt.Errorf("reaping process %d: %w", p.PID, err)
	}
	used.InheritedRSSBytes = record.Known(0)
	if p.inherited != nil {
		used.InheritedRSSBytes = record.Known(p.inherited())
	}
	return status, used, nil
}
