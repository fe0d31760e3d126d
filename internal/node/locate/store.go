package locate

import (
	"context"

	"github.com/acctd/acctd/gather"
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

// OpenStore opens this node's store for writing.
func (l *Locator) OpenStore(ctx context.Context) (*store.Store, error) {
	dir, err := l.StoreDir()
	if err != nil {
		return nil, err
	}
	c, err := l.Config()
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, dir, c.Node)
}

// OpenGatherer opens this node's store and a gatherer that writes to it. It fills in the options
// that the configuration decides. The caller closes the gatherer first and then the store.
func (l *Locator) OpenGatherer(ctx context.Context, options gather.Options) (*store.Store, *gather.Gatherer, error) {
	c, err := l.Config()
	if err != nil {
		return nil, nil, err
	}
	records, err := l.OpenStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	options.Store = records
	options.Cluster = c.Cluster
	options.Node = c.Node
	options.Stream = len(c.Sinks) > 0
	gatherer, err := gather.Open(ctx, options)
	if err != nil {
		_ = records.Close()
		return nil, nil, err
	}
	return records, gatherer, nil
}
