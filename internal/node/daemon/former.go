package daemon

// A node's store is named after the node. If the name changes, as when the host is renamed, the store of
// the former name may still have running steps and a backlog.

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/store"
)

const (
	// formerTurn is the longest that a former store is held. A daemon that starts under that name waits so long.
	formerTurn       = 10 * time.Second
	firstFormerPause = time.Second
	maxFormerPause   = time.Minute
)

// formerNames returns the other names under which a daemon has used the state directory. In a directory that
// other hosts can reach those may be other nodes, so there it returns none.
func formerNames(c *config.Config) (names []string) {
	if !store.HasOneHost(absolute(c.StateDir)) {
		return nil
	}
	entries, _ := os.ReadDir(c.StateDir)
	for _, entry := range entries {
		_, err := os.Stat(statedir.DaemonLock(filepath.Join(c.StateDir, entry.Name())))
		if err == nil && entry.Name() != c.Node {
			names = append(names, entry.Name())
		}
	}
	return names
}

// openFormerStores returns a reader of the former names' stores, or nil if there are none.
func (d *daemon) openFormerStores(ctx context.Context, stateDir string) store.Reader {
	if len(d.former) == 0 {
		return nil
	}
	reader, err := store.OpenNodes(ctx, stateDir, d.former, func(name string, cause error) {
		d.log.Warn("cannot list the records of a former name of this node", "name", name, "error", cause)
	})
	if err != nil {
		d.log.Warn("cannot list the records of this node's former names", "error", err)
	}
	return reader
}

// finishFormerStores returns when none of the stores has an open step or a backlog, or when ctx ends.
func (d *daemon) finishFormerStores(ctx context.Context, names []string) {
	for pause := firstFormerPause; ; pause = min(2*pause, maxFormerPause) {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			finished, err := d.finishFormerStore(ctx, name)
			if err != nil && pause == firstFormerPause && ctx.Err() == nil {
				d.log.Warn("cannot yet finish the store of a former name of this node", "name", name, "error", err)
			}
			return finished
		})
		if len(names) == 0 {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// finishFormerStore does for one store what acctd flush does, unless a daemon has it.
func (d *daemon) finishFormerStore(ctx context.Context, name string) (finished bool, err error) {
	c := *d.reloader.current()
	noteDir, done := standIn(filepath.Join(c.StateDir, name))
	defer done()
	if noteDir == nil {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, formerTurn)
	defer cancel()
	records, err := store.Open(ctx, c.StateDir, name)
	if err != nil {
		return false, err
	}
	defer records.Close()
	delivery, err := d.options.Deliver(c, records, nil)
	if err != nil {
		return false, err
	}
	if noteDir.HasJournals() {
		gatherer, err := gather.Open(ctx, noteDir.Configure(gather.Options{
			Store: records, Cluster: c.Cluster, Node: name, Peak: gather.PeakMode(c.Peak), Logger: d.log,
			NoSampling: !c.Sampling,
		}))
		if err != nil {
			return false, err
		}
		_, err = gatherer.Recover(ctx)
		if err := errors.Join(err, gatherer.Close()); err != nil {
			return false, err
		}
	}
	var delivering errgroup.Group
	delivering.Go(func() error { return delivery.Run(ctx) })
	err = delivery.Flush(ctx)
	cancel()
	_ = delivering.Wait()
	return err == nil && !noteDir.HasJournals(), err
}
