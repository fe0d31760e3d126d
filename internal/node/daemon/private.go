package daemon

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/quota"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/store"
)

// ServePrivately lets "acctd exec" reach the gatherer of "acctd run", until stop is called. The socket
// has no file, so nothing is left of it after a kill, and only this user may use it.
func ServePrivately(
	ctx context.Context, gatherer *gather.Gatherer, records *store.Store, log *slog.Logger,
) (socket string, stop func(), err error) {
	socket = "@acctd-" + rand.Text()
	listener, err := wire.Listen(socket)
	if err != nil {
		return "", nil, err
	}
	service := newService(serviceOptions{
		gatherer: gatherer, store: records, log: log,
		rules: rules{private: true, maxConnectionsPerUser: quota.Unlimited, maxTasksPerUser: quota.Unlimited},
	})
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // ranks report their exits after a cancel too
	var serving sync.WaitGroup
	serving.Go(func() { service.serve(ctx, listener) })
	stop = func() {
		cancel()
		serving.Wait()
		service.close()
	}
	return socket, stop, nil
}
