package sinks

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// A server that is restored from a backup loses the newest of what it was given. So it is enough to ask
// it for one task, the last that was delivered. That is done after each write and before the cursor moves,
// because the write may have gone to the restored server and would then hide the gap. The task is kept
// as the feed's memo, so it outlives pruning.

const (
	// idleAuditInterval is about how often a worker asks while it has nothing to write.
	idleAuditInterval = time.Hour
	firstIdleAudit    = 30 * time.Second
	idleAuditTimeout  = 5 * time.Second
	// The pause between rewinds doubles, in case a trigger of the site's drops some records for good.
	firstRewindGap = time.Second
	maxRewindGap   = 24 * time.Hour
)

// auditSchedule says when a worker next asks its server, and when it may next rewind.
type auditSchedule struct {
	wanted atomic.Bool // by a caller of Flush

	// Only the worker's goroutine uses these.
	nextIdle  time.Time
	lacking   bool // the server has lost records, and the cursor has yet to be rewound
	rewound   time.Time
	rewindGap time.Duration
}

// postpone spreads the audits of a cluster's nodes over time.
func (a *auditSchedule) postpone(about time.Duration) {
	a.nextIdle = time.Now().Add(about/2 + rand.N(about))
}

func (a *auditSchedule) mustRewind() bool { return a.lacking && time.Since(a.rewound) >= a.rewindGap }

func (w *worker) auditIsDue() bool {
	a := &w.audits
	return w.auditor != nil && (a.wanted.Load() || a.mustRewind() || time.Now().After(a.nextIdle))
}

// auditWhileIdle asks a server for which nothing waits. If that cannot be reached, nothing is known to be
// wrong, and so it is no failure of delivery. The caller holds the feed's lock.
func (w *worker) auditWhileIdle(ctx context.Context) (passResult, error) {
	ctx, cancel := context.WithTimeout(ctx, idleAuditTimeout)
	defer cancel()
	changes, err := w.feed.Next(ctx, 1)
	if err != nil {
		return caughtUp, err
	}
	rewound, err := w.audit(ctx, changes.Memo)
	if err != nil {
		w.disconnect()
		w.audits.postpone(idleAuditInterval / 10)
	}
	if rewound {
		return moreWaiting, nil
	}
	return caughtUp, nil
}

// audit rewinds the cursor if the server has lost records, and reports whether it did. The caller holds
// the feed's lock.
func (w *worker) audit(ctx context.Context, memo []byte) (rewound bool, err error) {
	if w.auditor == nil {
		return false, nil
	}
	a := &w.audits
	a.wanted.Store(false)
	a.postpone(idleAuditInterval)
	defer w.progress.update(func(p *progress) {
		p.audits++
		p.lacking = a.lacking
		if rewound {
			p.cursor, p.caughtUpAt = 0, time.Time{}
		}
	})
	if !a.lacking {
		a.lacking, err = w.serverLacks(ctx, memo)
	}
	if err != nil || !a.mustRewind() {
		return false, err
	}
	if err := w.feed.Rewind(ctx); err != nil {
		return false, err
	}
	if time.Since(a.rewound) > 2*a.rewindGap+idleAuditInterval {
		a.rewindGap = 0
	}
	a.rewindGap = min(max(2*a.rewindGap, firstRewindGap), maxRewindGap)
	a.rewound = time.Now()
	a.lacking = false
	w.store.CountLoss(store.Loss{
		Kind: store.LostInSink, Detail: "sink " + w.Name + " has lost records, and is given again all that this node holds",
	})
	return true, nil
}

func (w *worker) serverLacks(ctx context.Context, memo []byte) (bool, error) {
	var last record.Task
	if json.Unmarshal(memo, &last) != nil { // no final task has been delivered yet
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	w.lastUsed = time.Now()
	return w.auditor.Lacks(ctx, last)
}

// lastDelivered returns the memo to keep after a batch of tasks: the last final one that the server took.
func lastDelivered(tasks []record.Task, setAside []store.Rejection, earlier []byte) []byte {
	for _, task := range slices.Backward(tasks) {
		refused := slices.ContainsFunc(setAside, func(r store.Rejection) bool { return r.ID == task.ID })
		if task.State.Final() && !refused {
			memo, _ := json.Marshal(task) // a record always can be
			return memo
		}
	}
	return earlier
}
