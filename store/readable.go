package store

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// OpenReadable is like [OpenAll], but goes on without a node's store that cannot be read, whether that
// shows at once or in the middle of a stream. It then calls leftOut, once for each such node. Records
// that could be read from that store are still returned.
func OpenReadable(ctx context.Context, dir string, leftOut func(node string, cause error)) (Reader, error) {
	nodes, err := nodesIn(dir)
	if err != nil {
		return nil, err
	}
	return mergeReadable(ctx, nodes, leftOut)
}

// OpenNodes is like [OpenReadable], but reads only the stores of the given nodes.
func OpenNodes(ctx context.Context, dir string, names []string, leftOut func(node string, cause error)) (Reader, error) {
	nodes, err := nodesIn(dir)
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(node nodeStore) bool { return !slices.Contains(names, node.name) })
	return mergeReadable(ctx, nodes, leftOut)
}

func mergeReadable(ctx context.Context, nodes []nodeStore, leftOut func(node string, cause error)) (Reader, error) {
	var all merged
	for _, node := range nodes {
		db, err := node.open(ctx, len(nodes))
		switch {
		case err == nil:
			all = append(all, &optionalPart{part: db, node: node.name, leftOut: leftOut})
		case ctx.Err() != nil:
			_ = all.Close()
			return nil, err
		default:
			leftOut(node.name, err)
		}
	}
	return all, nil
}

// optionalPart is a part whose failure ends its own stream, and not the merged one.
type optionalPart struct {
	part
	node     string
	leftOut  func(node string, cause error)
	reported sync.Once
}

// excuse reports an error of the store, and returns nil for it. If the caller has given up, the store
// is not to blame, and the error is returned.
func (o *optionalPart) excuse(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	o.reported.Do(func() { o.leftOut(o.node, err) })
	return nil
}

func (o *optionalPart) findRuns(ctx context.Context, q record.Query, runs schema.Runs) error {
	return o.excuse(ctx, o.part.findRuns(ctx, q, runs))
}

func (o *optionalPart) tasks(ctx context.Context, plan schema.Plan) iter.Seq2[record.Task, error] {
	return untilFailure(ctx, o, o.part.tasks(ctx, plan))
}

func (o *optionalPart) steps(ctx context.Context, plan schema.Plan) iter.Seq2[record.Step, error] {
	return untilFailure(ctx, o, o.part.steps(ctx, plan))
}

func (o *optionalPart) ranks(ctx context.Context, plan schema.Plan) iter.Seq2[record.Rank, error] {
	return untilFailure(ctx, o, o.part.ranks(ctx, plan))
}

func (o *optionalPart) programs(ctx context.Context, plan schema.Plan) iter.Seq2[record.Program, error] {
	return untilFailure(ctx, o, o.part.programs(ctx, plan))
}

func (o *optionalPart) history(ctx context.Context, plan schema.Plan) iter.Seq2[record.History, error] {
	return untilFailure(ctx, o, o.part.history(ctx, plan))
}

// untilFailure passes on the rows of one of the part's streams, and ends quietly at an excused error.
func untilFailure[T any](ctx context.Context, o *optionalPart, rows iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for row, err := range rows {
			if err != nil && o.excuse(ctx, err) == nil {
				return
			}
			if !yield(row, err) {
				return
			}
		}
	}
}
