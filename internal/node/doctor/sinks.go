package doctor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/acctd/acctd/internal/node/destination"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// sinkTimeout is how long the sinks' servers have to answer.
const sinkTimeout = 10 * time.Second

// checkSinks tries the server of each configured sink.
func checkSinks(ctx context.Context, locator *locate.Locator) []Result {
	c, _ := locator.Config() // Examine has read it without error.
	ctx, cancel := context.WithTimeout(ctx, sinkTimeout)
	defer cancel()
	var results []Result
	for i, err := range destination.Check(ctx, c.Sinks) {
		result := Result{Subject: "sink", Detail: c.Sinks[i].Name + " at " + c.Sinks[i].Address()}
		if err != nil {
			result.Detail += ": " + err.Error()
			result.Broken = true
		}
		results = append(results, result)
	}
	return results
}

// DescribeSinks returns one result for each sink, with its backlog, its losses and its last failure.
func DescribeSinks(statuses []sinks.Status) []Result {
	var results []Result
	for _, status := range statuses {
		results = append(results, describeSink(status))
	}
	return results
}

func describeSink(s sinks.Status) Result {
	name := s.Name
	if s.Address != "" {
		name += " at " + s.Address
	}
	count := func(n record.Int) string { return cmp.Or(n.String(), "unknown") }
	result := Result{Subject: "sink", Detail: fmt.Sprintf("%s: backlog of %s: %s; set aside: %s; dropped: %s",
		name, s.Unit, count(s.Backlog), count(s.SetAside), count(s.Dropped))}
	if s.LastRejection != "" {
		result.Detail += "; last refused: " + s.LastRejection
	}
	if s.Error != "" {
		result.Detail += fmt.Sprintf("; failing since %s: %s", s.FailingSince, s.Error)
		result.Fix = "see 'acctd doctor'; the backlog is kept, and delivery is retried"
	}
	return result
}
