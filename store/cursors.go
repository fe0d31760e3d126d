package store

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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

func feedName(sink string, kind Kind) string { return url.PathEscape(sink) + "." + string(kind) }

func isFeedOf(name string, kind Kind) bool { return strings.HasSuffix(name, "."+string(kind)) }

func sinkOf(feed string) string {
	sink, _ := url.PathUnescape(strings.TrimSuffix(feed, filepath.Ext(feed)))
	return sink
}

// ownFeeds lists the feeds of this process. Their files may be deleted, or may not fit on the disk at
// first, and what they have not passed must be kept all the same.
type ownFeeds struct {
	mu    sync.Mutex
	names []string
}

func (o *ownFeeds) add(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Contains(o.names, name) {
		o.names = append(o.names, name)
	}
}

// registerAll makes the files that are missing.
func (o *ownFeeds) registerAll(storeDir string) error {
	o.mu.Lock()
	names := slices.Clone(o.names)
	o.mu.Unlock()
	for _, name := range names {
		path := filepath.Join(storeDir, feedsDir, name)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := touch(path); err != nil {
			return err
		}
	}
	return nil
}

// touch gives a feed's file the present time, and makes it if need be.
func touch(path string) error {
	now := time.Now()
	if os.Chtimes(path, now, now) == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}

// cursors returns the positions of the feeds of one kind, and forgets those that have left the
// configuration. It runs in a transaction.
func (s *Store) cursors(kind Kind) (map[string]int64, error) {
	if err := s.feeds.registerAll(s.dir); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(filepath.Join(s.dir, feedsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	cursors := map[string]int64{}
	for _, file := range files {
		name := file.Name()
		if !isFeedOf(name, kind) {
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
