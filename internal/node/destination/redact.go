package destination

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/acctd/acctd/internal/node/config"
)

// redactor lists every spelling in which a driver, a proxy or a server might repeat a sink's secrets.
type redactor []string

func newRedactor(table config.Sink, secrets config.Secrets) redactor {
	user := table.Username
	if u, err := url.Parse(table.URL); err == nil {
		user = cmp.Or(user, u.User.Username())
	}
	var spellings redactor
	for _, secret := range slices.AppendSeq(table.SecretsInURL(), maps.Values(secrets)) {
		if secret == "" {
			continue
		}
		quoted := strconv.Quote(secret)
		inURL := url.UserPassword("", secret).String()[1:]
		basicAuth := base64.StdEncoding.EncodeToString([]byte(user + ":" + secret))
		spellings = append(spellings,
			secret, quoted[1:len(quoted)-1], url.QueryEscape(secret), url.PathEscape(secret), inURL, basicAuth)
	}
	// The longest is replaced first, since one spelling may contain another.
	slices.SortFunc(spellings, func(a, b string) int { return len(b) - len(a) })
	return spellings
}

const maxErrorCharacters = 500

// redact returns err with a text that is safe for a log or a terminal: one short line with no secret.
// It is cut last, since a secret cut in two could no longer be found.
func (r redactor) redact(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	address, rest, found := strings.Cut(text, ": ")
	if found && strings.Contains(address, "://") && !strings.Contains(address, " ") {
		text = rest // the caller names the sink and its address
	}
	for _, secret := range r {
		text = strings.ReplaceAll(text, secret, "***")
	}
	words := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxErrorCharacters {
		const half = maxErrorCharacters / 2
		line = slices.Concat(line[:half], []rune(" … "), line[len(line)-half:]) // the advice is at the end
	}
	return redactedError{string(line), err}
}

// redactedError lets errors.Is and errors.As see its cause, but shows none of the cause's text.
type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }

func (e redactedError) Unwrap() error { return e.cause }
