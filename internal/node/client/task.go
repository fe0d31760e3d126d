package client

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/pidfd"
	"github.com/acctd/acctd/internal/node/wire"
)

// Task is a task that the daemon has accepted.
type Task struct {
	wire.Adopted
	client Client
	// note is the task's exit note: a file from which a daemon that was down learns how the task ended.
	// It is nil if the daemon provides none.
	note *os.File
}

// Adopt hands over a child that waits before exec. If it fails, the daemon keeps nothing of the
// task, but may still be about to move the child: kill that, and start the program anew.
func (c Client) Adopt(ctx context.Context, request wire.Adopt, child, launcher int) (*Task, error) {
	if !pidfd.CanOpen() {
		request.PID, request.LauncherPID = child, launcher
	}
	return c.sendProcesses(ctx, wire.OpAdopt, request, child, launcher)
}

// sendProcesses sends a request with a pidfd for each process, up to the first one that no longer exists.
// On a kernel without pidfd_open it sends none, and the request must hold the pids.
func (c Client) sendProcesses(ctx context.Context, op wire.Op, request any, pids ...int) (*Task, error) {
	var pidfds []int
	for _, pid := range pids {
		fd, err := pidfd.Open(pid)
		if err != nil {
			break
		}
		defer unix.Close(fd)
		pidfds = append(pidfds, fd)
	}
	ctx, done := c.startContext(ctx)
	defer done()
	task := &Task{client: c}
	files, err := c.call(ctx, op, request, &task.Adopted, pidfds...)
	if err != nil {
		return nil, err
	}
	if len(files) > 0 {
		task.note = files[0]
		files[1:].Close()
	}
	return task, nil
}

// Exited reports the task's exit. It fails only if neither the note nor the daemon took it.
func (t *Task) Exited(ctx context.Context, seen gather.Exit) error {
	exit := wire.ExitOf(t.TaskID, seen)
	noted := t.writeNote(exit)
	ctx, cancel := context.WithTimeout(ctx, exitDeadline(noted))
	defer cancel()
	err := t.client.sendExit(ctx, exit, noted)
	if noted {
		return nil
	}
	return err
}

// sendExit waits for a daemon that is restarting only if the exit has no note.
func (c Client) sendExit(ctx context.Context, exit wire.Exit, noted bool) error {
	send := func() error {
		_, err := ask[struct{}](ctx, c, wire.OpExit, exit)
		return err
	}
	err := send()
	if !noted && (Absent(err) || errors.Is(err, ErrHungUp)) {
		return RetryDuringRestart(ctx, send)
	}
	return err
}

// writeNote writes and closes the exit note, and reports whether that worked. It is called before the exit
// is sent, because a daemon may die after it has received the exit and before it has stored it.
func (t *Task) writeNote(exit wire.Exit) bool {
	if t.note == nil {
		return false
	}
	text, err := json.Marshal(exit)
	if err == nil {
		_, err = t.note.WriteAt(text, 0)
	}
	var stat unix.Stat_t
	deleted := unix.Fstat(int(t.note.Fd()), &stat) == nil && stat.Nlink == 0 // as by an epilog that empties /dev/shm
	return t.note.Close() == nil && err == nil && !deleted
}

// exitDeadline allows more time for an exit that has no note, since the report is then its only copy.
func exitDeadline(noted bool) time.Duration {
	if noted {
		return ExitDeadline
	}
	return StartDeadline
}
