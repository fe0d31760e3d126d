package daemon

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/node/cluster"
	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/view"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// One command has up to four queries under way, and each holds one or two connections to the database.
const (
	maxClusterQueriesPerUser = 8
	maxClusterQueries        = 32
	everybody                = 0 // the key under which all users' queries are counted together
)

// clusterOps answer from the cluster's database. The daemon's login reads all, so these decide what a caller gets.
type clusterOps struct {
	database    *cluster.Shared // nil if the daemon has none
	records     *view.Records
	timeLimit   func() time.Duration
	ofUser, all quota.Counter
}

// answer runs one query within the limits.
func (o *clusterOps) answer(ctx context.Context, c *call, query func(context.Context, *cluster.Database) error) error {
	if o.database == nil {
		return wire.Errorf(wire.NotFound, "this daemon has no database_url_file")
	}
	if !o.ofUser.Take(c.peer.UID, maxClusterQueriesPerUser) {
		return wire.Errorf(wire.Limit, "uid %d already has %d queries under way", c.peer.UID, maxClusterQueriesPerUser)
	}
	defer o.ofUser.Release(c.peer.UID)
	limit := o.timeLimit()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if !o.all.Take(everybody, maxClusterQueries) {
		return wire.Errorf(wire.Limit, "the daemon has %d queries under way; try again in a moment", maxClusterQueries)
	}
	defer o.all.Release(everybody)
	c.deadline, _ = ctx.Deadline()
	defer func() { c.deadline = time.Time{} }()
	err := o.database.Use(ctx, func(db *cluster.Database) error { return query(ctx, db) })
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && err != nil:
		return wire.Errorf(wire.Limit, "the query took over %v; select less, as with --since, or write to a file and not to a pager", limit)
	case err != nil:
		return fmt.Errorf("%w; if that lasts, tell your admin", err)
	}
	return nil
}

// clusterRows answers a query for one kind of record.
func clusterRows[Row any](
	o *clusterOps, read func(*cluster.Database, context.Context, record.Query) iter.Seq2[Row, error],
) handler {
	return func(ctx context.Context, c *call) (any, error) {
		return nil, o.answer(ctx, c, func(ctx context.Context, db *cluster.Database) error {
			return answerQuery(ctx, c, func(ctx context.Context, query record.Query) iter.Seq2[Row, error] {
				if !o.records.Reader(c.caller()).Narrow(&query) {
					return func(func(Row, error) bool) {}
				}
				return read(db, ctx, query)
			})
		})
	}
}

func (o *clusterOps) usage(ctx context.Context, c *call) (any, error) {
	var request usage.Request
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	if err := request.SelectNodes(request.Nodes); err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	if !o.records.Reader(c.caller()).Narrow(&request.Query) {
		return usage.Overview{}, nil
	}
	var overview usage.Overview
	err := o.answer(ctx, c, func(ctx context.Context, db *cluster.Database) error {
		totals, err := db.Usage(ctx, &request)
		if err != nil {
			return err
		}
		overview = totals.Overview
		return sendRows(c, totals.Rows)
	})
	return overview, err
}

func (o *clusterOps) nodes(ctx context.Context, c *call) (any, error) {
	var request nodes.Request
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	request.WithPaces = request.WithPaces && o.records.Reader(c.caller()).ReadsAll() // they come from all users' jobs
	return nil, o.answer(ctx, c, func(ctx context.Context, db *cluster.Database) error {
		all, err := db.Nodes(ctx, request)
		if err != nil {
			return err
		}
		return sendRows(c, all)
	})
}

func sendRows[Row any](c *call, rows []Row) error {
	for i := range rows {
		if err := c.row(&rows[i]); err != nil {
			return err
		}
	}
	return nil
}
