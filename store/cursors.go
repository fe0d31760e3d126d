package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/filelock"
)

// A feed is known by a file, so that registering one never waits for the database. The file is
// also its lock, and its time says when a process last had the sink in its configuration.
const (
	feedsDir = "feeds"
	// A feed that nobody has used for a day is marked as missed, and a week after the mark it is
	// forgotten. The week counts from the mark and not from the last use, so that a node which was
	// switched off for a month does not forget its sinks when it starts.
	missedAfter    = 24 * time.Hour
	forgottenAfter = 7 * 24 * time.Hour
)

// cursors returns the positions of the feeds of one kind, and forgets those that have left the
// configuration. It runs in a transaction.
func (s *Store) cursors(kind Kind) (map[string]int64, error) {
	files, err := os.ReadDir(filepath.Join(s.dir, feedsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	cursors := map[string]int64{}
	for _, file := range files {
		name := file.Name()
		if !strings.HasSuffix(name, "."+string(kind)) {
			continue
		}
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		if err := s.w.exec(addFeed, name); err != nil {
			return nil, err
		}
		var seq, missedMS int64
		err = s.w.get("SELECT seq, COALESCE(missed_at,0) FROM feeds WHERE name=?", []any{name}, &seq, &missedMS)
		if err != nil {
			return nil, err
		}
		cursors[name] = seq
		switch missed := time.UnixMilli(missedMS); {
		case time.Since(info.ModTime()) < missedAfter:
		case missed.Before(info.ModTime()):
			err = s.w.exec("UPDATE feeds SET missed_at=? WHERE name=?", time.Now().UnixMilli(), name)
		case time.Since(missed) > forgottenAfter:
			if s.forget(name) {
				delete(cursors, name)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return cursors, nil
}

const addFeed = "INSERT INTO feeds (name) VALUES (?) ON CONFLICT DO NOTHING"

// forget removes a feed's file unless it is locked. The cursor stays, in case the sink comes back.
func (s *Store) forget(name string) bool {
	path := filepath.Join(s.dir, feedsDir, name)
	lock, err := lockFile(path)
	if err != nil {
		return false
	}
	defer func() { _ = filelock.Close(lock) }()
	return os.Remove(path) == nil
}
