package influx

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/sinks"
)

// These are answers that InfluxDB 1.6 and VictoriaMetrics cannot be made to give: those of versions
// 2 and 3, and of proxies.

type answer struct {
	status int
	body   string
}

// mock gives one answer to writes with points, and another to empty ones.
func mock(t *testing.T, full, empty answer) *Sink {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.String() != "/prefix/api/v2/write?bucket=b+1&org=o&precision=ms" || r.Header.Get("Authorization") != "Token t" {
			t.Errorf("got a request for %s with %v", r.URL, r.Header)
		}
		a := full
		if body, _ := io.ReadAll(r.Body); len(body) == 0 {
			a = empty
		}
		w.Header().Set("Location", "/login")
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(a.status)
		_, _ = io.WriteString(w, a.body)
	}))
	t.Cleanup(server.Close)
	return newSink(t, Options{URL: server.URL + "/prefix", Org: "o", Bucket: "b 1", Token: "t"})
}

func TestAnswers(t *testing.T) {
	var (
		fine  = answer{204, ""}
		v2    = answer{400, `{"code":"invalid","message":"writing requires points"}`}
		v3    = answer{400, "incoming write was empty"}
		noOrg = answer{400, `{"code":"invalid","message":"Please provide either orgID or org"}`}
	)
	for _, c := range []struct {
		full, empty answer
		want        string
	}{
		{fine, v2, "stored"},
		{fine, v3, "stored"},
		{answer{200, ""}, fine, "stored"},
		{answer{400, `{"code":"invalid","message":"unable to parse 'x dropped=1': missing fields"}`}, v2, "rejected"},
		{answer{400, `{"error":"partial write of line protocol occurred","data":[]}`}, v3, "rejected"},
		{answer{400, "no"}, v3, "rejected"},
		{answer{413, ""}, fine, "rejected"},
		{answer{422, `{"message":"schema conflict"}`}, fine, "rejected"},
		{answer{422, `{"message":"failure writing points to database: partial write: field type conflict dropped=1"}`}, fine, "partial"},
		{noOrg, noOrg, "held"},
		{answer{200, "<html>Sign in</html>"}, fine, "held"},
		{answer{302, ""}, fine, "held"},
		{answer{404, `{"message":"bucket \"b 1\" not found"}`}, fine, "held"},
		{answer{429, ""}, fine, "held"},
		{answer{500, strings.Repeat("x", 1<<20)}, fine, "held"},
		{answer{503, ""}, fine, "held"},
	} {
		sink := mock(t, c.full, c.empty)
		err := sink.Write(t.Context(), sinks.Batch{Samples: []sinks.Sample{sample("1", 0, 1), sample("1", 1, 1)}})
		got := "stored"
		if partial, is := errors.AsType[sinks.PartialError](err); is && partial.Refused == 1 {
			got = "partial"
		} else if errors.Is(err, sinks.ErrRejected) {
			got = "rejected"
		} else if refused, is := errors.AsType[*refusal](err); is && refused.RetryAfter() == 7*time.Second && len(err.Error()) < 2*maxAnswerBytes {
			got = "held"
		} else if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%.90v: the batch was %s, want %s", c.full, got, c.want)
		}
		if err := sink.Check(t.Context()); (err != nil) != (c.empty == noOrg) {
			t.Errorf("%v: the check gave %v", c.empty, err)
		}
	}
}

func FuzzRefusal(f *testing.F) {
	f.Add(`{"error":"partial write: points beyond retention policy dropped=2"}`)
	f.Fuzz(func(t *testing.T, body string) {
		r := newRefusal(&http.Response{StatusCode: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader(body))}, true)
		if r.dropped() < 0 || !strings.HasPrefix(r.Error(), "the server answered 400") {
			t.Errorf("%q gives %d dropped and the error %q", body, r.dropped(), r)
		}
	})
}
