package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/output/listing"
)

// warn prints one line that is safe for a terminal.
func warn(stderr io.Writer, message string) {
	fmt.Fprintln(stderr, "acctd:", listing.Text(strings.Join(strings.Fields(message), " ")))
}

// warningLog returns a logger for commands that people watch. It prints one plain line for each warning.
func warningLog(stderr io.Writer) *slog.Logger { return slog.New(warningHandler{to: stderr}) }

type warningHandler struct {
	to    io.Writer
	attrs []slog.Attr
}

func (warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (w warningHandler) WithGroup(string) slog.Handler { return w }

func (w warningHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningHandler{w.to, slices.Concat(attrs, w.attrs)}
}

func (w warningHandler) Handle(_ context.Context, r slog.Record) error {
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
