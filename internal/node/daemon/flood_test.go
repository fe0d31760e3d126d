package daemon_test

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/flood"
	"github.com/acctd/acctd/internal/dev/testenv"
)

const floodConnections = 500

// runFlood is the test's binary as a client that floods the test's daemon until it is killed.
func runFlood(kind, socket, metrics string) {
	target := flood.Target{Socket: socket, Metrics: metrics}
	err := flood.Run(target, flood.Kind(kind), floodConnections, func() { fmt.Println("flooding") })
	fmt.Println(err)
	os.Exit(1)
}

// flood has a user flood the daemon until the test ends.
func (n *node) flood(uid int, kind flood.Kind) {
	n.Helper()
	metrics := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(n.read("log"))[1]
	script := fmt.Sprintf("FLOOD=%s exec %s /proc/self/fd/5 %s %s 5</proc/%d/exe",
		kind, as(n, uid), n.Socket, metrics, os.Getpid())
	want(n, "the flood's first line", n.hold(script).first, "flooding")
}

// wantRanksRecorded starts a few ranks as a user, and checks that each is measured.
func (n *node) wantRanksRecorded(uid int) {
	n.Helper()
	const ranks = 4
	for rank := range ranks {
		got := n.try(fmt.Sprintf("%sacctd exec --job j --run r --rank %d -- true", as(n, uid), rank))
		want(n, "warnings", got.stderr, "")
	}
	testenv.Await(n, "every rank's final record", func() bool {
		final := 0
		for _, task := range n.tasks("--duplicates -j j") {
			if ending(task.Outcome) == "COMPLETED 0" {
				final++
			}
		}
		return final == ranks
	})
}

func TestFloodCostsAnotherUserNoRecord(t *testing.T) {
	for _, kind := range flood.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			n := newExactNode(t, metricsOn, "max_tasks_per_user = 64")
			n.flood(ann, kind)
			n.wantRanksRecorded(bob)
		})
	}
}

func TestOwnQueriesCostAUserNoRecord(t *testing.T) {
	n := newExactNode(t, metricsOn)
	n.run(as(t, ann) + "acctd run -q -n 50 -- true")
	n.flood(ann, "tasks")
	want(t, "a hello", n.ask(ann, `"op":"hello"`), "ok")
	n.wantRanksRecorded(ann)
}

// A slow machine only lowers the count, so this holds at any speed.
func TestManyConnectionsGetOneShare(t *testing.T) {
	const (
		perRequest = 2 * time.Millisecond // the least charge for a turn, over the share of repeated requests
		credit     = 2 * time.Second
	)
	n := newNode(t, metricsOn).start()
	began := time.Now()
	n.flood(ann, "refused")
	var answered int64
	testenv.Await(t, "more answers than the credit allows", func() bool {
		status, err := n.Status(t.Context())
		must(t, err)
		answered = status.RefusedRequests - floodConnections // a connection's first request is not counted
		return answered > 2*int64(credit/perRequest)
	})
	if share := int64((time.Since(began)+credit)/perRequest) + 1; answered > share {
		t.Errorf("%d requests were answered, and the user's share is %d", answered, share)
	}
}
