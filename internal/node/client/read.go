package client

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// rowTimeout is how long a query waits for its next line. It is above the daemon's default limit on a query
// of the cluster's database, whose message says more.
const rowTimeout = 75 * time.Second

// Tasks streams the tasks that match and that the caller may read.
func (c Client) Tasks(ctx context.Context, query record.Query) iter.Seq2[record.Task, error] {
	return stream[record.Task](ctx, c, wire.OpTasks, query)
}

// Steps streams the steps that match and that the caller may read.
func (c Client) Steps(ctx context.Context, query record.Query) iter.Seq2[record.Step, error] {
	return stream[record.Step](ctx, c, wire.OpSteps, query)
}

// FoundRanks streams the ranks inside tasks that match and that the caller may read.
func (c Client) FoundRanks(ctx context.Context, query record.Query) iter.Seq2[record.Rank, error] {
	return noneIfUnknown(stream[record.Rank](ctx, c, wire.OpFoundRanks, query))
}

// Programs streams the programs that match and that the caller may read.
func (c Client) Programs(ctx context.Context, query record.Query) iter.Seq2[record.Program, error] {
	return noneIfUnknown(stream[record.Program](ctx, c, wire.OpPrograms, query))
}

// noneIfUnknown ends a stream quietly if the daemon is too old for its op, and so has no such records.
func noneIfUnknown[Row any](rows iter.Seq2[Row, error]) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for row, err := range rows {
			if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.UnknownOp || !yield(row, err) {
				return
			}
		}
	}
}

// History streams the samples of the tasks that match and that the caller may read.
func (c Client) History(ctx context.Context, query record.Query) iter.Seq2[record.History, error] {
	return stream[record.History](ctx, c, wire.OpHistory, query)
}

// Close makes a Client a reader like the store's. There is nothing to close.
func (Client) Close() error { return nil }

// Live streams the running steps that the caller may read.
func (c Client) Live(ctx context.Context) iter.Seq2[gather.LiveStep, error] {
	return stream[gather.LiveStep](ctx, c, wire.OpLive, nil)
}

// Status asks the daemon how it is doing.
func (c Client) Status(ctx context.Context) (wire.Status, error) {
	return ask[wire.Status](ctx, c, wire.OpStatus, nil)
}

func stream[Row any](ctx context.Context, c Client, op wire.Op, request any) iter.Seq2[Row, error] {
	return streamWithReply[Row](ctx, c, op, request, nil)
}

// streamWithReply decodes the keys of the line that ends the stream into reply, unless that is nil.
func streamWithReply[Row any](ctx context.Context, c Client, op wire.Op, request, reply any) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		var none Row
		ctx, giveUp := context.WithCancelCause(ctx)
		defer giveUp(nil)
		x, err := c.send(ctx, op, request)
		if err != nil {
			yield(none, err)
			return
		}
		defer x.close()
		silence := time.AfterFunc(rowTimeout, func() { giveUp(ErrSilent) })
		defer silence.Stop()
		for {
			silence.Reset(rowTimeout)
			row, isRow, err := readRow[Row](x.conn, reply)
			silence.Stop() // Time that the caller spends on a row does not count against the daemon.
			if err != nil {
				yield(none, c.failure(ctx, err))
			}
			if err != nil || !isRow || !yield(row, nil) {
				return
			}
		}
	}
}

func readRow[Row any](conn *wire.Conn, reply any) (row Row, isRow bool, err error) {
	line, files, err := conn.ReadLine()
	files.Close()
	if err != nil {
		return row, false, err
	}
	text, isRow := bytes.CutPrefix(line, []byte(wire.RowPrefix))
	if !isRow {
		return row, false, decodeReply(line, reply)
	}
	err = wire.Decode(bytes.TrimSuffix(text, []byte("}")), &row)
	return row, true, err
}
