package client

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
)

// Task is a task that the daemon has accepted.
type Task struct {
	wire.Adopted
	client Client
	note   *os.File // nil if the daemon keeps none
}

// Adopt hands over a child that waits before exec. If it fails, the daemon keeps nothing of the
// task, but may still be about to move the child: kill that, and start the program anew.
func (c Client) Adopt(ctx context.Context, request wire.Adopt, child, launcher int) (*Task, error) {
	return c.handOver(ctx, wire.OpAdopt, request, child, launcher)
}

// handOver sends pidfds for the given processes, up to the first that is gone.
func (c Client) handOver(ctx context.Context, op wire.Op, request any, pids ...int) (*Task, error) {
	var pidfds []int
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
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
	if _, err := ask[struct{}](ctx, t.client, wire.OpExit, exit); !noted {
		return err
	}
	return nil
}

// writeNote comes before the report, since a daemon may also die between hearing and storing that.
func (t *Task) writeNote(exit wire.Exit) bool {
	if t.note == nil {
		return false
	}
	text, err := json.Marshal(exit)
	if err == nil {
		_, err = t.note.WriteAt(text, 0)
	}
	return t.note.Close() == nil && err == nil
}

func exitDeadline(noted bool) time.Duration {
	if noted {
		return ExitDeadline
	}
	return StartDeadline
}
