package client

import (
	"context"
	"iter"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// Cluster reads the cluster's database through a daemon whose hello says that it has one.
type Cluster struct{ Client Client }

// Tasks streams the tasks that match and that the caller may read.
func (c Cluster) Tasks(ctx context.Context, query record.Query) iter.Seq2[record.Task, error] {
	return stream[record.Task](ctx, c.Client, wire.OpClusterTasks, query)
}

// Steps does so for steps.
func (c Cluster) Steps(ctx context.Context, query record.Query) iter.Seq2[record.Step, error] {
	return stream[record.Step](ctx, c.Client, wire.OpClusterSteps, query)
}

// FoundRanks does so for the ranks inside tasks.
func (c Cluster) FoundRanks(ctx context.Context, query record.Query) iter.Seq2[record.Rank, error] {
	return stream[record.Rank](ctx, c.Client, wire.OpClusterFoundRanks, query)
}

// Programs does so for programs.
func (c Cluster) Programs(ctx context.Context, query record.Query) iter.Seq2[record.Program, error] {
	return stream[record.Program](ctx, c.Client, wire.OpClusterPrograms, query)
}

// History does so for samples.
func (c Cluster) History(ctx context.Context, query record.Query) iter.Seq2[record.History, error] {
	return stream[record.History](ctx, c.Client, wire.OpClusterHistory, query)
}

// Close has nothing to close.
func (Cluster) Close() error { return nil }

// Usage returns the totals of the jobs that the caller may read.
func (c Cluster) Usage(ctx context.Context, request *usage.Request) (*usage.Totals, error) {
	totals := &usage.Totals{}
	var err error
	totals.Rows, err = collect(streamWithReply[usage.Row](ctx, c.Client, wire.OpUsage, request, &totals.Overview))
	return totals, err
}

// Nodes returns what the nodes have last said of themselves.
func (c Cluster) Nodes(ctx context.Context, request nodes.Request) ([]nodes.Node, error) {
	return collect(stream[nodes.Node](ctx, c.Client, wire.OpNodes, request))
}

func collect[Row any](rows iter.Seq2[Row, error]) (all []Row, _ error) {
	for row, err := range rows {
		if err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, nil
}
