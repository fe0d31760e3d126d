package destination

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/acctd/acctd/internal/node/config"
)

// secrets is every spelling in which a driver, a proxy or a server might repeat a sink's secrets.
type secrets []string

func secretsOf(table config.Sink, password, token string) secrets {
	plain, user := []string{password, token}, table.Username
	if u, err := url.Parse(table.URL); err == nil {
		inURL, _ := u.User.Password()
		plain, user = append(plain, inURL, u.Query().Get("password"), u.Query().Get("sslpassword")), cmp.Or(user, u.User.Username())
	}
	var all secrets
	for _, secret := range plain {
		if secret != "" {
			quoted := strconv.Quote(secret)
			all = append(all, secret, quoted[1:len(quoted)-1], url.QueryEscape(secret), url.PathEscape(secret),
				url.UserPassword("", secret).String()[1:], base64.StdEncoding.EncodeToString([]byte(user+":"+secret)))
		}
	}
	slices.SortFunc(all, func(a, b string) int { return len(b) - len(a) }) // one may hold another
	return all
}

const maxErrorCharacters = 500

// hide returns err with a text that is safe for a log or a terminal: one short line with no secret.
// It is cut last, since a secret cut in two could no longer be found.
func (s secrets) hide(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if address, rest, found := strings.Cut(text, ": "); found && strings.Contains(address, "://") && !strings.Contains(address, " ") {
		text = rest // whoever shows a sink's error names the sink
	}
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, "***")
	}
	line := []rune(strings.Join(strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }), " "))
	if half := maxErrorCharacters / 2; len(line) > maxErrorCharacters {
		line = slices.Concat(line[:half], []rune(" … "), line[len(line)-half:]) // the advice is at the end
	}
	return hidden{string(line), err}
}

// hidden lets errors.Is and errors.As see its cause, but shows none of the cause's text.
type hidden struct {
	text  string
	cause error
}

func (h hidden) Error() string { return h.text }

func (h hidden) Unwrap() error { return h.cause }
