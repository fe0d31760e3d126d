// Package logoutput is where the daemon's log goes. Its level and its file can change while loggers
// are in use, for a reload and for logrotate.
package logoutput

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
)

// Output writes log lines to a file, or else to standard error.
type Output struct {
	level  slog.LevelVar
	stderr io.Writer

	mu   sync.Mutex // held during a write, so that each line goes whole to the old file or the new one
	file *os.File   // nil while the log goes to stderr
}

// New returns an Output that writes to stderr until it is given a file.
func New(stderr io.Writer) *Output { return &Output{stderr: stderr} }

// Logger returns a logger that writes here. The format is "json", or else it is text.
func (o *Output) Logger(format string) *slog.Logger {
	options := &slog.HandlerOptions{Level: &o.level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(o, options))
	}
	return slog.New(slog.NewTextHandler(o, options))
}

// Reopen opens the file anew and sets the level. The empty path means stderr. If it fails, nothing changes.
func (o *Output) Reopen(path string, level slog.Level) error {
	var file *os.File
	if path != "" {
		var err error
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
		if err != nil {
			return fmt.Errorf("log_file: %w", err)
		}
	}
	o.replaceFile(file)
	o.level.Set(level)
	return nil
}

// Close closes the file. Later lines go to stderr.
func (o *Output) Close() { o.replaceFile(nil) }

func (o *Output) replaceFile(file *os.File) {
	o.mu.Lock()
	old := o.file
	o.file = file
	o.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
}

// Write writes one line. If the file refuses it, as on a full disk, it goes to stderr.
func (o *Output) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file != nil {
		if n, err := o.file.Write(line); err == nil {
			return n, nil
		}
	}
	return o.stderr.Write(line)
}
