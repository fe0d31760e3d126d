package daemon

import (
	"context"
	"os"
	"runtime"

	"github.com/acctd/acctd/internal/node/wire"
)

func (s *Server) status(ctx context.Context, c *call) (any, error) {
	status := s.currentStatus(ctx)
	if !s.readsAll(c) { // a server's complaint may quote another user's record
		for i := range status.Sinks {
			sink := &status.Sinks[i]
			if sink.Address, sink.LastRejection = "", ""; sink.Error != "" {
				sink.Error = "an operator can see why"
			}
		}
		if status.ReloadError != "" {
			status.ReloadError = "an operator can see why"
		}
	}
	return status, nil
}

func (s *Server) currentStatus(ctx context.Context) wire.Status {
	status := wire.Status{
		Hello: s.hello, PID: os.Getpid(), Level: s.gatherer.Level(), Health: s.gatherer.Health(),
		Connections: s.connections.sum(), AcceptedTasks: s.accepted.Load(), RefusedRequests: s.refused.Load(),
		Goroutines: runtime.NumGoroutine(),
	}
	if s.describe != nil {
		s.describe(ctx, &status)
	}
	return status
}
