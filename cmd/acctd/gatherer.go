package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/store"
)

// openGatherer opens this node's store and a gatherer on it, which warns on stderr.
// Close the gatherer first.
func (g *globals) openGatherer(ctx context.Context, stderr io.Writer, options gather.Options) (*store.Store, *gather.Gatherer, error) {
	c, err := g.config()
	if err != nil {
		return nil, nil, err
	}
	records, err := g.openStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	options.Store, options.Cluster, options.Node = records, c.Cluster, c.Node
	options.Stream, options.Logger = len(c.Sinks) > 0, slog.New(warnings{to: stderr})
	gatherer, err := gather.Open(ctx, options)
	if err != nil {
		_ = records.Close()
		return nil, nil, err
	}
	return records, gatherer, nil
}

// warn prints one line that is safe for a terminal.
func warn(stderr io.Writer, message string) {
	fmt.Fprintln(stderr, "acctd:", listing.Text(strings.Join(strings.Fields(message), " ")))
}

// warnings is a log handler for commands that people watch: one plain line for each warning.
type warnings struct {
	to    io.Writer
	attrs []slog.Attr
}

func (warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w warnings) WithGroup(string) slog.Handler                  { return w }

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{w.to, append(attrs[:len(attrs):len(attrs)], w.attrs...)}
}

func (w warnings) Handle(_ context.Context, r slog.Record) error {
	message := r.Message
	r = r.Clone()
	r.AddAttrs(w.attrs...)
	r.Attrs(func(a slog.Attr) bool {
		if a.Key == "error" {
			message += ": " + a.Value.String()
		} else {
			message += " (" + a.Key + " " + a.Value.String() + ")"
		}
		return true
	})
	warn(w.to, message)
	return nil
}
