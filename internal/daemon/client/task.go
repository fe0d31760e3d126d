package client

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/acctd/acctd/internal/daemon/wire"
)

// The most that a hung daemon can delay a task, at its start and at its end. A busy daemon loses the
// task if it misses the first, but nothing if it misses the second.
const (
	StartDeadline = 2 * time.Second
	ExitDeadline  = 250 * time.Millisecond
)

// Task is a task that the daemon has accepted.
type Task struct {
	wire.Adopted
	client Client
	note   *os.File // nil if the daemon keeps none
}

// Adopt hands over a child that waits before exec. If it fails, the daemon keeps nothing of the
// task, but may still be about to move the child: kill that, and start the program anew.
func (c Client) Adopt(ctx context.Context, request wire.Adopt, pidfds ...int) (*Task, error) {
	return c.handOver(ctx, wire.OpAdopt, request, pidfds)
}

func (c Client) handOver(ctx context.Context, op wire.Op, request any, pidfds []int) (*Task, error) {
	ctx, cancel := context.WithTimeout(ctx, StartDeadline)
	defer cancel()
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
func (t *Task) Exited(ctx context.Context, exit wire.Exit) error {
	exit.TaskID = t.TaskID
	// The note comes first, since a daemon may also die between hearing of the exit and committing it.
	noted := false
	if t.note != nil {
		text, err := json.Marshal(exit)
		if err == nil {
			_, err = t.note.WriteAt(text, 0)
		}
		noted = t.note.Close() == nil && err == nil
	}
	deadline := StartDeadline
	if noted {
		deadline = ExitDeadline
	}
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	if _, err := ask[struct{}](ctx, t.client, wire.OpExit, exit); !noted {
		return err
	}
	return nil
}
