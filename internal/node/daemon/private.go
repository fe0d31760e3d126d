package daemon

import (
	"context"
	"crypto/rand"
	"log/slog"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/store"
)

// ServePrivately lets acctd exec reach the gatherer of acctd run, until stop is called. The socket
// has no file, so nothing is left of it after a kill, and only this user may use it.
func ServePrivately(ctx context.Context, g *gather.Gatherer, records *store.Store, log *slog.Logger) (socket string, stop func(), err error) {
	socket = "@acctd-" + rand.Text()
	listener, err := wire.Listen(socket)
	if err != nil {
		return "", nil, err
	}
	s := newServer(g, records, log, Rules{Private: true, MaxConnectionsPerUser: math.MaxInt, MaxTasksPerUser: math.MaxInt})
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) // ranks report their exits after a cancel too
	var serving errgroup.Group
	serving.Go(func() error { return s.serve(ctx, listener) })
	return socket, func() { cancel(); _ = serving.Wait() }, nil
}
