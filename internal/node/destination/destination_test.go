package destination

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/sinks"
)

// load returns the sinks of a configuration that has a file named "secret" in its directory.
func load(t *testing.T, text, secret string) []config.Sink {
	t.Helper()
	dir := t.TempDir()
	err := errors.Join(
		os.WriteFile(filepath.Join(dir, "acctd.toml"), []byte(text), 0o600),
		os.WriteFile(filepath.Join(dir, "secret"), []byte(secret), 0o600),
	)
	c, loadErr := config.Load(filepath.Join(dir, "acctd.toml"))
	if err != nil || loadErr != nil {
		t.Fatal(err, loadErr)
	}
	return c.Sinks
}

func influxSink(url, keys string) string {
	return fmt.Sprintf("[[sink]]\ntype = 'influx'\nurl = %q\nbucket = 'b'\n%s\n", url, keys)
}

func TestAServerThatRepeatsSecretsShowsNone(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		header := r.Header.Get("Authorization")
		echo := fmt.Sprintf("%s %q %s\n\x1b[2J", header, password, password)
		http.Error(w, strings.Repeat(echo, 50), http.StatusUnauthorized)
	}))
	defer server.Close()
	t.Setenv("ACCTD_TEST_SECRET", `hun"ter 2`)
	for _, table := range []string{
		influxSink(server.URL, "token_file = 'secret'"),
		influxSink(server.URL, "username = 'u'\npassword_file = 'secret'"),
		influxSink(server.URL, "username = 'u'\npassword_env = 'ACCTD_TEST_SECRET'"),
		influxSink(strings.Replace(server.URL, "//", "//u:hun%22ter%202@", 1), ""),
	} {
		tables := load(t, table, `hun"ter 2`)
		shown := fmt.Sprintf("%s %+v", Targets(tables)[0].Address, Check(t.Context(), tables)[0])
		if strings.Contains(shown, "hun") || strings.Contains(shown, "dTpodW4") ||
			strings.ContainsAny(shown, "\n\x1b") || len(shown) > 600 ||
			!strings.Contains(shown, "***") || !strings.HasSuffix(shown, "check the credentials") {
			t.Errorf("%s shows %s", table, shown)
		}
	}
}

func TestANewSecretNeedsNoRestart(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Token new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	tables := load(t, influxSink(server.URL, "token_file = 'secret'"), "")
	if err := Validate(tables); err == nil || !strings.HasSuffix(err.Error(), "secret is empty") {
		t.Errorf("got %v", err)
	}
	sink := Targets(tables)[0]
	for _, token := range []string{"", "old", "new"} {
		if err := os.WriteFile(tables[0].TokenFile, []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := sink.Check(t.Context()); (err == nil) != (token == "new") {
			t.Errorf("with the token %q: %v", token, err)
		}
		sink.Rest()
	}
}

func TestTakesAgreesWithTheBackend(t *testing.T) {
	const nowhere = "http://127.0.0.1:1" // never contacted
	const sqlSink = "[[sink]]\ntype = 'sql'\nurl = 'mysql://u@127.0.0.1:1/db'"
	for _, table := range load(t, influxSink(nowhere, "")+influxSink(nowhere, "schema = 'slurm'")+sqlSink, "") {
		l := lazySink{table: table}
		if sink, err := l.open(); err != nil || sink.Takes() != l.Takes() {
			t.Errorf("%+v: %v", table, err)
		}
	}
}

func TestRedactionKeepsARejection(t *testing.T) {
	err := redactor{"x"}.redact(fmt.Errorf("mysql://db/a: x: %w", sinks.ErrRejected))
	if !errors.Is(err, sinks.ErrRejected) || err.Error() != "***: rejected" {
		t.Errorf("got %v", err)
	}
}

func TestSecretsInAnSQLURLAreRedacted(t *testing.T) {
	table := load(t, "[[sink]]\ntype = 'sql'\nurl = 'postgres://u:one@db/acct?password=two&sslpassword=three'", "")[0]
	if err := newRedactor(table, nil).redact(errors.New("one two three four")); err.Error() != "*** *** *** four" {
		t.Errorf("got %v", err)
	}
}
