package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
)

// The types of sink.
const (
	SQL    = "sql"
	Influx = "influx"
)

const maxSinks = 32

// Sink is one [[sink]] table.
type Sink struct {
	Type    string   `toml:"type"`
	Name    string   `toml:"name"` // of its cursor in the store; by default derived from the destination
	URL     string   `toml:"url"`  // may hold a password: show Address instead
	Timeout Duration `toml:"timeout"`

	PasswordFile string `toml:"password_file"`
	PasswordEnv  string `toml:"password_env"`

	// The rest is for InfluxDB alone.
	Database        string `toml:"database"`
	RetentionPolicy string `toml:"retention_policy"`
	Username        string `toml:"username"`
	Org             string `toml:"org"`
	Bucket          string `toml:"bucket"`
	TokenFile       string `toml:"token_file"`
	TokenEnv        string `toml:"token_env"`
	CAFile          string `toml:"ca_file"`
	Gzip            *bool  `toml:"gzip"` // never nil after Load
	Schema          string `toml:"schema"`
	Points          string `toml:"points"`
}

// Address returns the URL without the parts that can hold a secret.
func (s Sink) Address() string {
	u, err := url.Parse(s.URL)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/")
}

func checkSinks(sinks []Sink, dir string) error {
	for i := range sinks {
		s := &sinks[i]
		key, err := s.check(dir)
		if err == nil && i == maxSinks {
			key, err = "type", fmt.Errorf("there can be at most %d sinks", maxSinks)
		}
		if err == nil && slices.ContainsFunc(sinks[:i], func(other Sink) bool { return other.Name == s.Name }) {
			key, err = "name", errors.New("an earlier sink has the same name or destination; give each its own name")
		}
		if err != nil {
			return at("sink."+strconv.Itoa(i)+"."+key, err)
		}
	}
	return nil
}

// check fills in the defaults, or returns the key that is at fault.
func (s *Sink) check(dir string) (key string, err error) {
	if err := choose(&s.Type, "", SQL, Influx); err != nil {
		return "type", err
	}
	if err := s.checkURL(); err != nil {
		return "url", err
	}
	if s.PasswordFile != "" && s.PasswordEnv != "" {
		return "password_env", errors.New("give password_file or password_env, not both")
	}
	checkType := s.checkInflux
	if s.Type == SQL {
		checkType = s.checkSQL
	}
	if key, err := checkType(); err != nil {
		return key, err
	}
	resolve(dir, &s.PasswordFile, &s.TokenFile, &s.CAFile)
	s.Timeout.Duration = cmp.Or(s.Timeout.Duration, 30*time.Second)
	s.Gzip = cmp.Or(s.Gzip, new(true))
	s.Name = cmp.Or(s.Name, s.defaultName())
	return "name", record.CheckID("the name", s.Name)
}

// defaultName is part of the stored format. It stays the same when credentials change or the tables
// are reordered, so that neither moves a cursor.
func (s *Sink) defaultName() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{s.Address(), s.Database, s.RetentionPolicy, s.Org, s.Bucket, s.Schema, s.Points}))
	return fmt.Sprintf("%s-%x", s.Type, sum[:4])
}

func (s *Sink) checkURL() error {
	schemes, example := []string{"http", "https"}, "http://influx:8086"
	if s.Type == SQL {
		schemes, example = []string{"postgres", "postgresql", "mysql", "mariadb"}, "postgres://acctd@db/acct or mysql://acctd@db/acct"
	}
	s.URL = strings.TrimSpace(s.URL)
	u, err := url.Parse(s.URL) // its error quotes the URL, password and all
	switch {
	case err != nil || !slices.Contains(schemes, u.Scheme) || u.Opaque != "" || (s.Type == Influx && u.Hostname() == ""):
		return fmt.Errorf("write a URL such as %s", example)
	case strings.Contains(u.EscapedPath()+u.Fragment, "@") || u.User == nil && u.Host != "" && u.Path == "" && strings.Contains(u.RawQuery, "@"):
		return errors.New("a password in a URL must be percent-encoded; better, use password_file")
	case s.Type == Influx && (u.RawQuery != "" || u.Fragment != ""):
		return errors.New("give the server's address alone; the database and the credentials have keys of their own")
	}
	return nil
}

func (s *Sink) checkSQL() (string, error) {
	for _, key := range []struct {
		name  string
		given bool
	}{
		{"database", s.Database != ""}, {"retention_policy", s.RetentionPolicy != ""}, {"username", s.Username != ""},
		{"org", s.Org != ""}, {"bucket", s.Bucket != ""}, {"token_file", s.TokenFile != ""}, {"token_env", s.TokenEnv != ""},
		{"ca_file", s.CAFile != ""}, {"gzip", s.Gzip != nil}, {"schema", s.Schema != ""}, {"points", s.Points != ""},
	} {
		if key.given {
			return key.name, errors.New(`this key is for type "influx"; an SQL sink has its user, database and TLS settings in the url`)
		}
	}
	return "", nil
}

func (s *Sink) checkInflux() (string, error) {
	u, _ := url.Parse(s.URL) // checked before
	token, password := s.TokenFile != "" || s.TokenEnv != "", s.PasswordFile != "" || s.PasswordEnv != ""
	switch {
	case s.Database == "" && s.Bucket == "":
		return "database", errors.New("give database for InfluxDB 1, or bucket for InfluxDB 2 and 3; VictoriaMetrics takes either")
	case s.Database != "" && s.Bucket != "":
		return "bucket", errors.New("give database for InfluxDB 1 or bucket for InfluxDB 2 and 3, not both")
	case s.Database != "" && s.Org != "":
		return "org", errors.New("org goes with bucket, not with database")
	case s.Bucket != "" && s.RetentionPolicy != "":
		return "retention_policy", errors.New("retention_policy goes with database, not with bucket")
	case s.TokenFile != "" && s.TokenEnv != "":
		return "token_env", errors.New("give token_file or token_env, not both")
	case token && (password || s.Username != "" || u.User != nil):
		return "username", errors.New("give a token or a user and password, not both")
	case password && s.Username == "" && u.User == nil:
		return "username", errors.New("a password needs a username")
	case s.CAFile != "" && u.Scheme != "https":
		return "ca_file", errors.New("a certificate authority needs a url that starts with https://")
	}
	if err := choose(&s.Schema, "acctd", "acctd", "slurm"); err != nil {
		return "schema", err
	}
	if err := choose(&s.Points, "task", "task", "step", "both"); err != nil {
		return "points", err
	}
	if s.Schema == "slurm" && s.Points != "task" {
		return "points", errors.New(`Slurm's plugin has points for tasks only; add a second sink with schema "acctd" for steps`) //nolint:staticcheck // a name
	}
	return "", nil
}

// choose checks that a value is one of the choices, in any letter case, or makes it the fallback.
func choose(value *string, fallback string, choices ...string) error {
	given := *value
	if *value = cmp.Or(strings.ToLower(strings.TrimSpace(given)), fallback); slices.Contains(choices, *value) {
		return nil
	}
	list := `"` + strings.Join(choices, `" or "`) + `"`
	if given == "" {
		return fmt.Errorf("missing; write %s", list)
	}
	return fmt.Errorf("%.40q is not known; write %s", given, list)
}
