package metrics

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestScrapersThatDoNotReadHoldUpNoOther(t *testing.T) {
	page := make([]byte, 16<<20) // more than a connection's buffers hold
	inner := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	server := httptest.NewServer(&pacedHandler{inner: inner, lane: newLane()})
	defer server.Close()
	var answers []*http.Response
	for range maxUnread + 1 {
		answer, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		defer answer.Body.Close()
		answers = append(answers, answer)
	}
	for i, answer := range answers {
		n, err := io.Copy(io.Discard, answer.Body)
		if whole := err == nil && n == int64(len(page)); whole != (i > 0) {
			t.Errorf("scraper %d read %d bytes and then %v; only the first must be cut off", i, n, err)
		}
	}
}
