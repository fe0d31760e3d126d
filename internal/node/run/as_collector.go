package run

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/daemon"
	"github.com/acctd/acctd/internal/node/delivery"
	"github.com/acctd/acctd/store"
)

const (
	// recoveryWait is how long a finished job waits for the recovery of an earlier run.
	recoveryWait = 20 * time.Second
	// deliveryWait is how long a finished job waits for the sinks. Together with the clean-up that
	// follows, it delays the exit by one second at most.
	deliveryWait = 900 * time.Millisecond
)

// runAsCollector runs a job and measures it in this process.
//
// Delivery starts first, so that the store knows the sinks before anything is committed. It ends last,
// so that it also sends what recovery commits. Recovery runs beside the job and never delays its start.
func (r Runner) runAsCollector(ctx context.Context, job gather.Job) (gather.Result, error) {
	records, gatherer, closeStore, err := r.Locator.OpenGatherer(ctx, gather.Options{
		Interval: job.Interval, Peak: r.Peak, Tasks: job.Tasks, Dedicated: true, Logger: r.Log,
	})
	if err != nil {
		return gather.Result{}, err
	}
	defer closeStore()
	finishDelivery := r.startDelivery(ctx, records)
	defer finishDelivery()
	finishRecovery := r.startRecovery(ctx, gatherer)

	socket, stopServing := r.serveRanks(ctx, gatherer, records)
	job.Begun = r.announce(socket)
	result, err := gatherer.Run(ctx, job)
	stopServing()

	if err == nil {
		finishRecovery(recoveryWait)
	} else {
		finishRecovery(0)
	}
	err = errors.Join(err, gatherer.Close())
	if errors.Is(err, gather.ErrNotStored) { // the job has run, and its caller must get its status
		r.Log.Warn(err.Error())
		return result, nil
	}
	if err == nil {
		r.Finished(records, result)
	}
	return result, err
}

// startRecovery finishes, in the background, the steps that a killed run has left. The function that it
// returns waits for that, and cancels it after the given time.
func (r Runner) startRecovery(ctx context.Context, gatherer *gather.Gatherer) (finish func(wait time.Duration)) {
	ctx, cancel := context.WithCancel(ctx)
	var recovery errgroup.Group
	recovery.Go(func() error {
		if _, err := gatherer.Recover(ctx); err != nil && ctx.Err() == nil {
			r.Log.Warn(err.Error())
		}
		return nil
	})
	return func(wait time.Duration) {
		defer cancel()
		timer := time.AfterFunc(wait, cancel)
		defer timer.Stop()
		_ = recovery.Wait()
	}
}

// startDelivery delivers while the job runs, and never fails the job. The function that it returns waits
// briefly for the sinks, and warns of each one that has not received everything.
func (r Runner) startDelivery(ctx context.Context, from *store.Store) (finish func()) {
	c, _ := r.Locator.Config() // It was read without error when the store was opened.
	background, err := delivery.Start(ctx, c, from)
	if err != nil {
		r.Log.Warn(err.Error())
		return func() {}
	}
	return func() {
		defer background.Stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deliveryWait)
		defer cancel()
		if err := background.Settle(ctx); err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				r.Log.Warn(line)
			}
			r.Log.Warn("what is still to deliver is kept for the next run or 'acctd flush'")
		}
	}
}

// serveRanks opens a private socket on which this process answers acctd exec as a daemon would. If that
// fails, the socket is empty and the job runs all the same.
func (r Runner) serveRanks(ctx context.Context, g *gather.Gatherer, records *store.Store) (socket string, stop func()) {
	socket, stop, err := daemon.ServePrivately(ctx, g, records, r.Log)
	if err != nil {
		r.Log.Warn("'acctd exec' cannot reach this run: " + err.Error())
		return "", func() {}
	}
	return socket, stop
}
