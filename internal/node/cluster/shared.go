package cluster

import (
	"context"
	"sync"
	"time"
)

// maxAge is how long a database stays open. Opening it again picks up a migration, or a new password.
const maxAge = time.Minute

// Shared lets a daemon's queries share the connections to the database. It connects when the first one comes.
type Shared struct {
	URL func() (string, error)

	mu      sync.Mutex
	current *opened
}

type opened struct {
	*Database
	users   sync.WaitGroup
	retired *time.Timer
}

// Use calls use with the database.
func (s *Shared) Use(ctx context.Context, use func(*Database) error) error {
	o := s.take(nil)
	if o == nil {
		url, err := s.URL()
		if err != nil {
			return err
		}
		db, err := Open(ctx, url) // not under the lock, since a server that hangs would line everybody up
		if err != nil {
			return err
		}
		if o = s.take(db); o.Database != db {
			_ = db.Close()
		}
	}
	defer o.users.Done()
	return use(o.Database)
}

// take counts one more user of the open database. If there is none, the offered one becomes that, unless it is nil.
func (s *Shared) take(offered *Database) *opened {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil && offered != nil {
		s.current = &opened{Database: offered, retired: time.AfterFunc(maxAge, s.Close)}
	}
	if s.current != nil {
		s.current.users.Add(1)
	}
	return s.current
}

// Close closes the connections once their queries have ended. A later query connects again.
func (s *Shared) Close() {
	s.mu.Lock()
	o := s.current
	s.current = nil
	s.mu.Unlock()
	if o != nil {
		o.retired.Stop()
		o.users.Wait()
		_ = o.Close()
	}
}
