package sinks

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// InfluxDB 3 confirms a write at its next flush, which can come after "acctd run" has stopped waiting.
func TestAWriteThatHasJustBegunIsNotBlamedOnTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		confirmAfterASecond := func(context.Context, Batch) error {
			time.Sleep(time.Second)
			return nil
		}
		p := start(t, t.TempDir(), &fakeServer{content: Samples, answer: confirmAfterASecond})
		p.finish(0, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
		defer cancel()
		const want = "1 sample still to deliver: time ran out before the server confirmed the last write"
		if err := p.Settle(ctx); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		p.mustFlush()
	})
}
