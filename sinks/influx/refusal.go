package influx

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxAnswerBytes = 64 << 10

// refusal is an answer other than success.
type refusal struct {
	status  int
	message string // the server's
	legacy  bool   // from /write
	pause   time.Duration
}

func newRefusal(response *http.Response, legacy bool) *refusal {
	r := &refusal{status: response.StatusCode, legacy: legacy}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		r.pause = time.Duration(seconds) * time.Second
	}
	if isPage(response) {
		return r
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // the status stands without it
	r.message = strings.TrimSpace(messageIn(body))
	return r
}

// messageIn returns what the body of an answer says.
func messageIn(body []byte) string {
	var answer struct {
		Error   string // of InfluxDB 1, and of 3 on /write
		Message string // of InfluxDB 2, and of 3 on /api/v2/write
		Data    struct {
			Cause string `json:"error_message"` // why InfluxDB 3 refused a line
		}
	}
	_ = json.Unmarshal(body, &answer) // others answer in plain text
	message := cmp.Or(answer.Error, answer.Message, string(body))
	if answer.Data.Cause != "" {
		message += ": " + answer.Data.Cause
	}
	return message
}

func (r *refusal) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the server answered %d %s", r.status, http.StatusText(r.status)))
	if r.message != "" {
		text += ": " + r.message
	}
	if advice := r.advice(); advice != "" {
		text += "; " + advice
	}
	return text
}

func (r *refusal) advice() string {
	switch {
	case r.status/100 == 2:
		return "it sent a web page, so the url is not that of a database"
	case r.status/100 == 3:
		return "redirects are not followed, so put the final address in the url"
	case r.status == http.StatusUnauthorized:
		return "check the credentials"
	case r.status == http.StatusForbidden:
		return "these credentials need the right to write"
	case r.status == http.StatusNotFound && r.says("database", "bucket", "organization"),
		r.says("retention policy not found"):
		return "create it, or correct its name"
	case r.status == http.StatusNotFound && !r.legacy:
		return "check the url; InfluxDB before 1.8 needs database instead of bucket"
	case r.status == http.StatusNotFound:
		return "check the url"
	case r.says("max-series-per-database limit", "max-values-per-tag limit", "would exceed"):
		return "raise that limit on the server, or delete old data there"
	case r.says("http request to an https server"):
		return "start the url with https://"
	}
	return ""
}

// RetryAfter returns the pause that the server asked for. Delivery looks for this method.
func (r *refusal) RetryAfter() time.Duration { return r.pause }

// quoted matches text in double quotes, in which servers repeat a user's text, such as a step's name.
var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// says reports whether the server's own words hold one of the phrases, which are in lower case.
func (r *refusal) says(phrases ...string) bool {
	message := strings.ToLower(quoted.ReplaceAllString(r.message, `""`))
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// blamesContent reports whether the server said that the lines themselves are at fault.
//
// The status cannot tell: InfluxDB 3 and VictoriaMetrics answer 400 to faults of their own storage. Nor can
// "partial write" or "line protocol", which also come with a limit that the admin can raise.
func (r *refusal) blamesContent() bool {
	if r.status != http.StatusBadRequest && r.status != http.StatusUnprocessableEntity {
		return false
	}
	return r.says(
		// InfluxDB 1 and 2
		"unable to parse", "field type conflict", "key contains invalid unicode",
		"beyond retention policy", "outside retention policy",
		// InfluxDB 3
		"invalid column type", "invalid line protocol", "out of range for precision",
		// VictoriaMetrics
		"incorrect influx line",
	)
}

// blamesSize reports whether the request was too large for the server, or for a proxy in front of it.
func (r *refusal) blamesSize() bool {
	return r.status == http.StatusRequestEntityTooLarge ||
		r.status == http.StatusBadRequest && r.says("exceeding -influx.maxrequestsize")
}

// wantsPoints reports whether InfluxDB 2 or 3 found nothing wrong with a write but that it was empty.
func (r *refusal) wantsPoints() bool {
	return r.status == http.StatusBadRequest && r.says("writing requires points", "write was empty")
}

// dropped returns the number of lines that InfluxDB 1 or 2 left out of a write that it otherwise stored.
func (r *refusal) dropped() int {
	const mark = " dropped="
	i := strings.LastIndex(r.message, mark)
	if i < 0 || !r.says("partial write") || r.says("unable to parse") {
		return 0
	}
	count, _, _ := strings.Cut(r.message[i+len(mark):], " ")
	n, err := strconv.ParseUint(count, 10, 24)
	if err != nil {
		return 0
	}
	return int(n)
}
