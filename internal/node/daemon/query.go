package daemon

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

const (
	maxQueriesPerUser = 32
	settleLimit       = 2 * time.Second
)

// rationed bounds how many of the costlier requests one user has under way.
func (s *Server) rationed(handle handler) handler {
	return func(ctx context.Context, c *call) (any, error) {
		if !s.queries.take(c.peer.UID, maxQueriesPerUser) {
			return nil, wire.Errorf(wire.Limit, "uid %d already has %d queries under way", c.peer.UID, maxQueriesPerUser)
		}
		defer s.queries.give(c.peer.UID)
		return handle(ctx, c)
	}
}

// answerQuery streams the rows of a query that is cut down to what the caller may read. refresh, if
// it is not nil, brings a row up to date.
func answerQuery[Row any](ctx context.Context, s *Server, c *call, read func(context.Context, record.Query) iter.Seq2[Row, error], refresh func(*Row)) error {
	var query record.Query
	if err := c.decode(&query); err != nil {
		return err
	}
	if !s.readsAll(c) {
		if len(query.UIDs) > 0 && !slices.Contains(query.UIDs, c.peer.UID) {
			return nil
		}
		query.UIDs = []uint32{c.peer.UID}
	}
	s.settle(ctx, settleLimit)
	for row, err := range read(ctx, query) {
		if err != nil {
			return err
		}
		if refresh != nil {
			refresh(&row)
		}
		if err := c.row(&row); err != nil {
			return err
		}
	}
	return nil
}

// settle lets what has just ended reach the store, so that a script finds the records of the launch
// on its previous line.
func (s *Server) settle(ctx context.Context, limit time.Duration) {
	if s.gatherer.Health().CommitError == "" {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		s.gatherer.Settle(ctx)
	}
}

// freshen returns a function that gives a running record the figures of its last poll. Those in the
// store are renewed only now and then.
func (s *Server) freshen() func(id string, state record.State, usage *record.Usage) {
	latest := sync.OnceValue(func() map[string]record.Usage {
		byID := map[string]record.Usage{}
		for _, live := range s.gatherer.Live() {
			byID[live.Step.ID] = live.Step.Usage
			for _, task := range live.Tasks {
				byID[task.Task.ID] = task.Task.Usage
			}
		}
		return byID
	})
	return func(id string, state record.State, usage *record.Usage) {
		if !state.Final() {
			if now, running := latest()[id]; running {
				*usage = now
			}
		}
	}
}

func (s *Server) queryTasks(ctx context.Context, c *call) (any, error) {
	freshen := s.freshen()
	return nil, answerQuery(ctx, s, c, s.store.Tasks, func(t *record.Task) { freshen(t.ID, t.State, &t.Usage) })
}

func (s *Server) querySteps(ctx context.Context, c *call) (any, error) {
	freshen := s.freshen()
	return nil, answerQuery(ctx, s, c, s.store.Steps, func(t *record.Step) { freshen(t.ID, t.State, &t.Usage) })
}

func (s *Server) queryHistory(ctx context.Context, c *call) (any, error) {
	return nil, answerQuery(ctx, s, c, s.store.History, nil)
}

func (s *Server) live(_ context.Context, c *call) (any, error) {
	all := s.readsAll(c)
	for _, step := range s.gatherer.Live() {
		if all || step.Step.UID == c.peer.UID {
			if err := c.row(&step); err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}
