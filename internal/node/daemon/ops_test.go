package daemon

import (
	"context"
	"testing"

	"github.com/acctd/acctd/internal/node/wire"
)

func TestQueriesAreLimitedForEachUser(t *testing.T) {
	var reads readOps
	var nested handler
	var otherUser error
	depth := 0
	idle := reads.limited(func(context.Context, *call) (any, error) { return nil, nil })
	nested = reads.limited(func(ctx context.Context, c *call) (any, error) {
		depth++
		_, otherUser = idle(ctx, &call{peer: wire.Peer{UID: 2}})
		return nested(ctx, c)
	})
	_, err := nested(t.Context(), &call{peer: wire.Peer{UID: 1}})
	if depth != 32 || wire.CodeOf(err) != wire.Limit || otherUser != nil || reads.queries.Total() != 0 {
		t.Errorf("%d at once, then %v; another user: %v; %d are left", depth, err, otherUser, reads.queries.Total())
	}
}

func TestOnlyRootMayWatch(t *testing.T) {
	var plugin slurmOps
	for _, handle := range []handler{plugin.watch, plugin.poll, plugin.end} {
		_, err := handle(t.Context(), &call{peer: wire.Peer{UID: 1000}, line: []byte("{}")})
		if wire.CodeOf(err) != wire.Denied {
			t.Errorf("got %v", err)
		}
	}
}
