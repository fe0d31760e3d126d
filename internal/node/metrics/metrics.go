// Package metrics serves the usage of running steps, and the daemon's own health, to Prometheus.
package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
)

const (
	maxConnections = 64
	timeLimit      = 30 * time.Second
)

// Source is where the figures come from. A scrape reads what the last poll left, and not the kernel.
type Source struct {
	Live    func() []gather.LiveStep
	Status  func(context.Context) wire.Status
	PerTask func() bool
}

// Exporter is a listening metrics endpoint.
type Exporter struct {
	listener net.Listener
	server   http.Server
}

// Listen takes the address. For an empty one it returns nil, which serves nothing.
func Listen(address string, source Source, log *slog.Logger) (*Exporter, error) {
	if address == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("metrics_address: %w", err)
	}
	log.Info("serving metrics", "address", listener.Addr().String())
	registry := prometheus.NewRegistry()
	registry.MustRegister(liveMetrics{source}, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog: errorLog, ErrorHandling: promhttp.ContinueOnError,
	}))
	return &Exporter{netutil.LimitListener(listener, maxConnections), http.Server{
		Handler: &pacedHandler{inner: mux, lane: newLane()}, ErrorLog: errorLog,
		ReadTimeout: timeLimit, WriteTimeout: timeLimit, MaxHeaderBytes: 16 << 10,
	}}, nil
}

// Serve answers scrapes until ctx ends.
func (e *Exporter) Serve(ctx context.Context) error {
	if e == nil {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = e.server.Close() })()
	err := e.server.Serve(pacedListener{Listener: e.listener, ctx: ctx, lane: newLane()})
	if ctx.Err() == nil {
		return fmt.Errorf("serving metrics: %w", err)
	}
	return nil
}
