package influx

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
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
	var answer struct{ Error, Message string }                           // versions 1 and 3, and version 2
	_ = json.Unmarshal(body, &answer)                                    // others answer in plain text
	r.message = strings.TrimSpace(cmp.Or(answer.Error, answer.Message, string(body)))
	return r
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
	case r.says("http request to an https server"):
		return "start the url with https://"
	}
	return ""
}

// RetryAfter returns the pause that the server asked for. Delivery looks for this method.
func (r *refusal) RetryAfter() time.Duration { return r.pause }

func (r *refusal) says(words ...string) bool {
	message := strings.ToLower(r.message)
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(message, word) })
}

// mayBlameContent reports whether the status is one that bad lines, or too many, can cause.
func (r *refusal) mayBlameContent() bool {
	return r.status == http.StatusBadRequest || r.status == http.StatusUnprocessableEntity ||
		r.status == http.StatusRequestEntityTooLarge
}

// blamesContent reports whether the server said that the lines are at fault.
func (r *refusal) blamesContent() bool {
	return r.status != http.StatusBadRequest ||
		r.says("unable to parse", "partial write", "line protocol", "field type conflict")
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
