package sampler

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// This is the way that users other than root get a zombie's counters on most kernels.
func TestGainedByReapIsTheChildsIO(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var noise errgroup.Group
	noise.Go(func() error {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if err := os.WriteFile(os.DevNull, make([]byte, 1000), 0); err != nil {
				return err
			}
		}
		return nil
	})
	for range 10 {
		task := bareTask(t).work("scratch=1")
		testenv.Await(t, "the exit", task.ended)
		pid := task.cmd.Process.Pid
		wantRead := bytesRead(pid)
		read, written := gainedBy(func() { _, _ = unix.Wait4(pid, nil, 0, nil) })
		within(t, "bytes written", written, mebibyte, 0)
		within(t, "bytes read", read, wantRead.Or(read.Or(0)), 0)
		task.cmd.ProcessState = new(os.ProcessState)
		_ = task.cmd.Process.Release()
	}
	stop()
	if noise.Wait() != nil {
		t.Error(noise.Wait())
	}
}

// bytesRead is unknown where only root may read a zombie's counters.
func bytesRead(pid int) record.Int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	return valueOf(text, "rchar:")
}
