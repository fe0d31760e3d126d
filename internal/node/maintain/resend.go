package maintain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/delivery"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// Span says what to send again, and where to.
type Span struct {
	Since, Until record.Time
	Sinks        []string // their names; none means all that can take it without harm
}

// Resend gives sinks again what this node's store holds of a span of time. It calls skipped for each sink
// that it leaves out because it was not named.
func Resend(ctx context.Context, locator *locate.Locator, span Span, skipped func(name string)) ([]sinks.Resent, error) {
	c, err := locator.Config()
	if err != nil {
		return nil, err
	}
	c.Sinks, err = chooseSinks(c.Sinks, span.Sinks, skipped)
	if err != nil {
		return nil, err
	}
	records, err := locator.OpenStore(ctx)
	if err != nil {
		return nil, err
	}
	defer records.Close()
	idle, err := delivery.New(c, records, nil)
	if err != nil {
		return nil, err
	}
	return idle.Resend(ctx, span.Since, span.Until)
}

func chooseSinks(all []config.Sink, names []string, skipped func(name string)) ([]config.Sink, error) {
	if len(all) == 0 {
		return nil, errors.New("the configuration has no sink")
	}
	var configured []string
	var chosen []config.Sink
	for _, sink := range all {
		configured = append(configured, sink.Name)
		switch {
		case len(names) == 0 && sink.Takes() == sinks.Deltas:
			// The deltas of a thinned history are larger than the points that they would replace.
			skipped(sink.Name)
		case len(names) == 0 || slices.Contains(names, sink.Name):
			chosen = append(chosen, sink)
		}
	}
	for _, name := range names {
		if !slices.Contains(configured, name) {
			return nil, fmt.Errorf("no sink has the name %.80q; the names are %s", name, strings.Join(configured, ", "))
		}
	}
	return chosen, nil
}
