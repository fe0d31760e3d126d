package daemon

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/acctd/acctd/internal/node/config"
)

// logbook is the daemon's log. Its level and file can change under loggers that are in use.
type logbook struct {
	level  slog.LevelVar
	stderr io.Writer

	mu   sync.Mutex
	file *os.File // nil while the log goes to stderr
}

func (l *logbook) logger(format string) *slog.Logger {
	options := &slog.HandlerOptions{Level: &l.level}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(l, options))
	}
	return slog.New(slog.NewTextHandler(l, options))
}

// apply opens the file anew and sets the level, or changes nothing. Every line goes whole to either
// the old file or the new one.
func (l *logbook) apply(c *config.Daemon) error {
	var file *os.File
	if c.LogFile != "" {
		var err error
		if file, err = os.OpenFile(c.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640); err != nil {
			return fmt.Errorf("log_file: %w", err)
		}
	}
	l.swap(file)
	l.level.Set(c.Level())
	return nil
}

func (l *logbook) swap(file *os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		_ = l.file.Close()
	}
	l.file = file
}

// Write takes one line. If the file will not, as on a full disk, stderr gets it.
func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		if n, err := l.file.Write(line); err == nil {
			return n, nil
		}
	}
	return l.stderr.Write(line)
}
