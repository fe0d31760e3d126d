package daemon

import (
	"context"
	"iter"

	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/view"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

const maxQueriesPerUser = 32

// readOps are the ops that change nothing. Each answers from the caller's own [view.Reader].
type readOps struct {
	records       *view.Records
	currentStatus func(context.Context) wire.Status
	queries       quota.Counter // those under way
}

// limited bounds how many of these requests, which can be costly, one user has under way.
func (o *readOps) limited(handle handler) handler {
	return func(ctx context.Context, c *call) (any, error) {
		if !o.queries.Take(c.peer.UID, maxQueriesPerUser) {
			return nil, wire.Errorf(wire.Limit,
				"uid %d already has %d queries under way", c.peer.UID, maxQueriesPerUser)
		}
		defer o.queries.Release(c.peer.UID)
		return handle(ctx, c)
	}
}

func (o *readOps) tasks(ctx context.Context, c *call) (any, error) {
	return nil, answerQuery(ctx, c, o.records.Reader(c.caller()).Tasks)
}

func (o *readOps) steps(ctx context.Context, c *call) (any, error) {
	return nil, answerQuery(ctx, c, o.records.Reader(c.caller()).Steps)
}

func (o *readOps) foundRanks(ctx context.Context, c *call) (any, error) {
	return nil, answerQuery(ctx, c, o.records.Reader(c.caller()).FoundRanks)
}

func (o *readOps) programs(ctx context.Context, c *call) (any, error) {
	return nil, answerQuery(ctx, c, o.records.Reader(c.caller()).Programs)
}

func (o *readOps) history(ctx context.Context, c *call) (any, error) {
	return nil, answerQuery(ctx, c, o.records.Reader(c.caller()).History)
}

// answerQuery streams the rows that read finds for the call's query.
func answerQuery[Row any](
	ctx context.Context, c *call, read func(context.Context, record.Query) iter.Seq2[Row, error],
) error {
	var query record.Query
	if err := c.decode(&query); err != nil {
		return err
	}
	for row, err := range read(ctx, query) {
		if err != nil {
			return err
		}
		if err := c.row(&row); err != nil {
			return err
		}
	}
	return nil
}

func (o *readOps) live(_ context.Context, c *call) (any, error) {
	for _, step := range o.records.Reader(c.caller()).Live() {
		if err := c.row(&step); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (o *readOps) status(ctx context.Context, c *call) (any, error) {
	status := o.currentStatus(ctx)
	if !o.records.Reader(c.caller()).ReadsAll() {
		hideDetails(&status)
	}
	return status, nil
}

// hideDetails removes what only operators may see. An error from a sink's server may quote another
// user's record, and one from a reload may quote the configuration.
func hideDetails(status *wire.Status) {
	const hidden = "an operator can see why"
	for i := range status.Sinks {
		sink := &status.Sinks[i]
		sink.Address = ""
		sink.LastRejection = ""
		if sink.Error != "" {
			sink.Error = hidden
		}
	}
	for i := range status.Losses {
		status.Losses[i].Detail = hidden
	}
	if status.ReloadError != "" {
		status.ReloadError = hidden
	}
}
