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

// fate writes some samples and returns what is to become of them.
func fate(t *testing.T, sink *Sink, samples int64) string {
	t.Helper()
	var batch sinks.Batch
	for rank := range samples {
		batch.Samples = append(batch.Samples, sample("1", rank, 1))
	}
	err := sink.Write(t.Context(), batch)
	partial, _ := errors.AsType[sinks.PartialError](err)
	refused, isRefusal := errors.AsType[*refusal](err)
	switch {
	case err == nil:
		return "stored"
	case partial.Refused == 1:
		return "partial"
	case errors.Is(err, sinks.ErrRejected):
		return "rejected"
	case isRefusal && refused.RetryAfter() == 7*time.Second && len(err.Error()) < 2*maxAnswerBytes:
		return "held"
	}
	return err.Error()
}

// The messages follow the source of InfluxDB 1.12, 2.9, 3.0, 3.4 and 3.10, and of VictoriaMetrics 1.150.
func TestOnlyWhatTheServerBlamesIsSetAside(t *testing.T) {
	const (
		v2Partial  = `{"code":"unprocessable entity","message":"failure writing points to database: partial write: `
		v3Buffer   = `{"code":"invalid","message":"write buffer error: `
		v3Legacy   = `{"error":"line protocol parsing error","data":{"line_number":1,"error_message":"`
		v3Conflict = `invalid column type for column 'rss_bytes', expected iox::column_type::field::float`
		v3Limit    = `Update to schema would exceed number of tables limit`
		victoria   = `cannot process influx line protocol data: `
	)
	for want, answers := range map[string][]answer{
		"stored": {{204, ""}, {200, ""}},
		"partial": {
			{400, `{"error":"partial write: points beyond retention policy dropped=1"}`},
			{422, v2Partial + `field type conflict: input field \"rss_bytes\" is type integer dropped=1"}`},
			{422, v2Partial + `dropped 1 points outside retention policy of duration 1h0m0s dropped=1 for database: b"}`},
		},
		"rejected": {
			{400, `{"code":"invalid","message":"unable to parse 'x dropped=1': missing fields"}`},
			{400, v3Buffer + `line protocol parse failed: ` + v3Conflict + `"}`},
			{400, v3Buffer + `line protocol parse failed: timestamp, 1, out of range for precision: Millisecond"}`},
			{400, v3Legacy + v3Conflict + `"}}`},
			{400, victoria + `incorrect influx line "x": missing field value`},
		},
		"held": {
			{400, "no"},
			{422, `{"message":"something new"}`},
			{400, `{"code":"invalid","message":"Please provide either orgID or org"}`},
			{400, `{"error":"unexpected EOF"}`},
			{400, `{"error":"partial write: max-values-per-tag limit exceeded (9/9): ` +
				`tag=\"name\" value=\"field type conflict\" dropped=1"}`},
			{422, v2Partial + `shard 7 is pending deletion dropped=1"}`},
			{400, v3Buffer + `error from wal: wal is shutdown and not accepting writes"}`},
			{400, v3Buffer + `catalog update error: Adding a new database would exceed limit of 5 databases"}`},
			{400, v3Buffer + `line protocol parse failed: ` + v3Limit + `"}`},
			{400, v3Buffer + `parsing for line protocol failed"}`}, // 3.4 says this of its limits too
			{400, v3Legacy + v3Limit + `"}}`},
			{422, `{"error":"partial write of line protocol occurred","data":[{"error_message":"` + v3Limit + `"}]}`},
			{400, victoria + `cannot decompress data: unexpected EOF`},
			{500, `{"error":"unable to parse a file of the index"}`},
			{200, "<html>Sign in</html>"},
			{302, ""},
			{404, `{"message":"bucket \"b 1\" not found"}`},
			{429, ""},
			{500, strings.Repeat("x", 1<<20)},
			{503, ""},
		},
	} {
		for _, full := range answers {
			if got := fate(t, mock(t, full, answer{204, ""}), 2); got != want {
				t.Errorf("%.200v: the batch was %s, want %s", full, got, want)
			}
		}
	}
}

func TestALimitOnSizeHalvesABatchAndHoldsASingleSample(t *testing.T) {
	for _, full := range []answer{
		{413, ""},
		{400, "cannot process influx line protocol data: too big data size exceeding -influx.maxRequestSize=100 bytes"},
	} {
		sink := mock(t, full, answer{204, ""})
		if two, one := fate(t, sink, 2), fate(t, sink, 1); two != "rejected" || one != "held" {
			t.Errorf("%v: two samples were %s, and one was %s", full, two, one)
		}
	}
}

func TestCheckAcceptsAComplaintThatTheWriteIsEmpty(t *testing.T) {
	for empty, works := range map[answer]bool{
		{204, ""}: true,
		{400, `{"code":"invalid","message":"writing requires points"}`}:            true,
		{400, "incoming write was empty"}:                                          true,
		{400, `{"code":"invalid","message":"Please provide either orgID or org"}`}: false,
	} {
		if err := mock(t, answer{204, ""}, empty).Check(t.Context()); (err == nil) != works {
			t.Errorf("%v: the check gave %v", empty, err)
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
