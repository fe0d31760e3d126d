package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
)

// openTask is a task that a client handed over, and whose record is not yet final.
type openTask struct {
	*gather.Task
	uid uint32
}

var errGaveUp = errors.New("the client has stopped waiting")

// accept is the one way by which a client's process becomes a task. place puts it in a step.
func (s *Server) accept(c *call, place func() (*gather.Step, *gather.Task, error)) (any, error) {
	uid, limit := c.peer.UID, s.rules.Load().MaxTasksPerUser
	if c.conn.HungUp() {
		return nil, errGaveUp
	}
	if !s.taskCount.take(uid, limit) {
		return nil, wire.Errorf(wire.Limit, "uid %d already has %d tasks, the limit (max_tasks_per_user)", uid, limit)
	}
	step, task, err := place()
	if err != nil {
		s.taskCount.give(uid)
		return nil, err
	}
	c.attach, c.undo = s.notes.create(task.ID()), task.Abandon
	s.accepted.Add(1)
	s.follow(step, task)
	return wire.Adopted{TaskID: task.ID(), StepID: step.Info().ID}, nil
}

func (s *Server) adoptIn(step *gather.Step, task gather.TaskSpec) (*gather.Task, error) {
	task.Start = s.starts.ofTask(step.Spec(), task.Rank)
	return step.Adopt(task)
}

// follow lists a task that has been counted, until its record is on disk.
func (s *Server) follow(step *gather.Step, task *gather.Task) {
	info := step.Info()
	s.log.Debug("task begins", "job", info.Job, "step", info.Step, "uid", info.UID, "task", task.ID())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks[task.ID()] = openTask{task, info.UID}
	s.followers.Go(func() error {
		select {
		case <-task.Done():
		case <-s.stopped:
			return nil
		}
		s.log.Debug("task is recorded", "job", info.Job, "step", info.Step, "uid", info.UID, "task", task.ID())
		s.notes.remove(task.ID())
		s.taskCount.give(info.UID)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.tasks, task.ID())
		return nil
	})
}

func (s *Server) task(id string) (openTask, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	task, open := s.tasks[id]
	return task, open
}

func (s *Server) exit(_ context.Context, c *call) (any, error) {
	var request wire.Exit
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	task, open := s.task(request.TaskID)
	if !open || task.uid != c.peer.UID {
		return nil, wire.Errorf(wire.NotFound, "uid %d has no running task %.40q", c.peer.UID, request.TaskID)
	}
	task.Exited(request.Plausible(time.Now()))
	return nil, nil
}

// beginStep begins a step for a client, within the limit.
func (s *Server) beginStep(ctx context.Context, spec gather.StepSpec) (*gather.Step, error) {
	if limit := s.rules.Load().MaxTasksPerUser; !s.stepCount.take(spec.UID, limit) {
		return nil, wire.Errorf(wire.Limit, "uid %d already has %d steps, the limit (max_tasks_per_user)", spec.UID, limit)
	}
	spec.Start = s.starts.ofStep(spec.StepKey)
	step, err := s.gatherer.Begin(ctx, spec)
	if err != nil {
		s.stepCount.give(spec.UID)
		return nil, err
	}
	s.followStep(step)
	return step, nil
}

// followStep gives back the count of a step when it has ended.
func (s *Server) followStep(step *gather.Step) {
	info := step.Info()
	s.log.Debug("step begins", "job", info.Job, "step", info.Step, "uid", info.UID, "notices", info.Notices)
	s.followers.Go(func() error {
		select {
		case <-step.Done():
			s.log.Debug("step is recorded", "job", info.Job, "step", info.Step, "uid", info.UID)
			s.stepCount.give(info.UID)
			s.guests.forget(step, s.notes)
		case <-s.stopped:
		}
		return nil
	})
}
