package gather

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// The ranks end in reverse, so that the step has to sort its records while it is being looked at.
// The race detector sees what the assertion cannot.
func TestLiveMayMeetTheEndOfAStep(t *testing.T) {
	n := newNode(t, Options{Peak: PeakEstimate})
	ctx, cancel := context.WithCancel(t.Context())
	var looking errgroup.Group
	looking.Go(func() error {
		for ctx.Err() == nil {
			n.Live()
		}
		return nil
	})
	defer func() { cancel(); _ = looking.Wait() }()
	for range 3 {
		result := n.run(Job{Tasks: 4, Command: shell("sleep 0.0$((9 - 3 * ACCTD_RANK))")})
		for rank, task := range result.Tasks {
			if task.Rank != record.Known(int64(rank)) {
				t.Errorf("rank %v is at %d", task.Rank, rank)
			}
		}
	}
}

// blockWrites makes this process's writes to an open file hang, as on a dead NFS server, until the
// function that it returns is called. It puts a full pipe in the place of the file's descriptor.
func blockWrites(t *testing.T, path string) (unblock func()) {
	t.Helper()
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	reader, writer := os.NewFile(uintptr(ends[0]), "reader"), os.NewFile(uintptr(ends[1]), "writer")
	defer writer.Close()
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	if err == nil {
		_, err = writer.Write(make([]byte, size))
	}
	if err != nil {
		t.Fatal(err)
	}
	originals := map[int]int{} // a copy of each descriptor that is replaced
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); target != path {
			continue
		}
		fd, _ := strconv.Atoi(filepath.Base(link))
		originals[fd] = -1
	}
	for fd := range originals {
		originals[fd], err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err := errors.Join(err, unix.Dup3(ends[1], fd, unix.O_CLOEXEC)); err != nil {
			t.Fatal(err)
		}
	}
	return sync.OnceFunc(func() {
		for fd, original := range originals {
			_, _ = unix.Dup3(original, fd, unix.O_CLOEXEC), unix.Close(original)
		}
		go func() { // until the blocked write has returned
			defer reader.Close()
			_, _ = io.Copy(io.Discard, reader)
		}()
	})
}

func TestBlockedJournalStallsNoPoll(t *testing.T) {
	n := newNode(t, Options{Peak: PeakEstimate, Interval: MinInterval})
	task, child := adoptWaiting(t, n, StepSpec{StepKey: keyOf(NewJobID())}, workload(t, "anon=20 hold=600000"))
	step := task.step
	unblock := blockWrites(t, n.journalFiles()[0])
	t.Cleanup(unblock)
	if err := child.Release(); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the write of a peak to block", func() bool {
		time.Sleep(2 * stallAfter)
		return !step.peaks.idle()
	})
	for range 5 {
		last := n.Live()[0].Now.At
		testenv.Await(t, "another poll", func() bool { return n.Live()[0].Now.At != last })
	}
	unblock()
	child.Signal(unix.SIGKILL)
	task.Exited(reap(t, child))
	endStep(t, step)
	n.assertClean(step.spec.Job)
}
