package locate

import (
	"context"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/statedir"
	"github.com/acctd/acctd/internal/node/notes"
	"github.com/acctd/acctd/store"
)

// StoreDir returns the state directory. Each node has its store in a folder below it.
func (l *Locator) StoreDir() (string, error) {
	c, err := l.Config()
	if err != nil || c.StateDir != "" {
		return c.StateDir, err
	}
	return store.DefaultDir()
}

// NewStore returns this node's store, and opens nothing; see [store.New].
func (l *Locator) NewStore() (*store.Store, error) {
	dir, err := l.StoreDir()
	if err != nil {
		return nil, err
	}
	c, err := l.Config()
	if err != nil {
		return nil, err
	}
	return store.New(dir, c.Node)
}

// OpenStore opens this node's store for writing. It succeeds on a full disk, where writes fail until there is room.
func (l *Locator) OpenStore(ctx context.Context) (*store.Store, error) {
	records, err := l.NewStore()
	if err != nil {
		return nil, err
	}
	if err := records.Repair(ctx); err != nil && !statedir.IsFull(err) {
		_ = records.Close()
		return nil, err
	}
	return records, nil
}

// OpenGatherer opens this node's store and a gatherer that writes to it. It fills in the options
// that the configuration decides. The caller closes the gatherer first and then calls closeStore.
func (l *Locator) OpenGatherer(
	ctx context.Context, options gather.Options,
) (_ *store.Store, _ *gather.Gatherer, closeStore func(), _ error) {
	c, err := l.Config()
	if err != nil {
		return nil, nil, nil, err
	}
	records, err := l.OpenStore(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	returnSpare := notes.LendSpare(records.Dir(), statedir.IsFull(records.Repair(ctx)))
	closeStore = func() {
		returnSpare()
		_ = records.Close()
	}
	options.Store = records
	options.SpareDir = notes.SpareDir(records.Dir())
	options.Cluster = c.Cluster
	options.Node = c.Node
	options.NoSampling = !c.Sampling
	options.Stream = len(c.Sinks) > 0
	gatherer, err := gather.Open(ctx, options)
	if err != nil {
		closeStore()
		return nil, nil, nil, err
	}
	return records, gatherer, closeStore, nil
}
