package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

const maxSinks = 32

// Sink is one [[sink]] table. Its methods need a value that [Load] returned.
type Sink struct {
	// Every type has these keys.
	Type    string   `toml:"type"`
	Name    string   `toml:"name"` // of its cursor in the store; by default derived from the destination
	URL     string   `toml:"url"`  // may hold a password: show Address instead
	Timeout Duration `toml:"timeout"`

	// A type has those of the other keys that its row of sinkTypes names.
	PasswordFile    string `toml:"password_file"`
	PasswordEnv     string `toml:"password_env"`
	TokenFile       string `toml:"token_file"`
	TokenEnv        string `toml:"token_env"`
	Username        string `toml:"username"`
	CAFile          string `toml:"ca_file"`
	Gzip            *bool  `toml:"gzip"` // never nil after Load
	Database        string `toml:"database"`
	RetentionPolicy string `toml:"retention_policy"`
	Org             string `toml:"org"`
	Bucket          string `toml:"bucket"`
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

// Takes says what the sink will take once it is open.
func (s Sink) Takes() sinks.Content { return s.sinkType().takes(s) }

// Open makes the sink without contacting its server. The error may repeat a secret.
func (s Sink) Open(secrets Secrets) (sinks.Sink, error) { return s.sinkType().open(s, secrets) }

func (s Sink) sinkType() sinkType {
	return sinkTypes[slices.IndexFunc(sinkTypes, func(t sinkType) bool { return t.name == s.Type })]
}

// givenKeys yields the name and the field of each key that has a value.
func (s *Sink) givenKeys() iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		table := reflect.ValueOf(s).Elem()
		for i := range table.NumField() {
			if value := table.Field(i); !value.IsZero() && !yield(table.Type().Field(i).Tag.Get("toml"), value) {
				return
			}
		}
	}
}

// has reports whether a sink of this type may have the key.
func (t sinkType) has(key string) bool {
	isOfSecret := func(secret string) bool { return key == secret+fileSuffix || key == secret+envSuffix }
	return slices.Contains([]string{"type", "name", "url", "timeout"}, key) ||
		slices.Contains(t.keys, key) || slices.ContainsFunc(t.secrets, isOfSecret)
}

// checkSinks fills in the defaults of all sinks. Its error counts the [[sink]] tables from 1.
func checkSinks(all []Sink, dir string) error {
	if len(all) > maxSinks {
		return fmt.Errorf("there can be at most %d sinks", maxSinks)
	}
	for i := range all {
		s := &all[i]
		if err := s.check(dir); err != nil {
			return fmt.Errorf("sink %d: %w", i+1, err)
		}
		if earlier := slices.IndexFunc(all[:i], func(other Sink) bool { return other.Name == s.Name }); earlier >= 0 {
			return fmt.Errorf("sink %d: name: sink %d has the same name or destination; give each its own name",
				i+1, earlier+1)
		}
	}
	return nil
}

// check fills in the defaults, or returns an error that starts with the key at fault.
func (s *Sink) check(dir string) error {
	if err := choose(&s.Type, typeNames(func(sinkType) bool { return true })...); err != nil {
		return fmt.Errorf("type: %w", err)
	}
	t := s.sinkType()
	s.URL = strings.TrimSpace(s.URL)
	u, err := t.parseURL(s.URL)
	if err != nil {
		return fmt.Errorf("url: %w", err)
	}
	for key, value := range s.givenKeys() {
		if !t.has(key) {
			return t.refuseKey(key)
		}
		if strings.HasSuffix(key, fileSuffix) {
			value.SetString(absolute(dir, value.String()))
		}
	}
	for _, name := range t.secrets {
		if source := s.secretSource(name); source.path != "" && source.variable != "" {
			return fmt.Errorf("%[1]s_env: give %[1]s_file or %[1]s_env, not both", name)
		}
	}
	if t.check != nil {
		if err := t.check(s, u); err != nil {
			return err
		}
	}
	s.Timeout.Duration = cmp.Or(s.Timeout.Duration, 30*time.Second)
	s.Gzip = cmp.Or(s.Gzip, new(true))
	s.Name = cmp.Or(s.Name, s.defaultName(t))
	if err := record.CheckID("the name", s.Name); err != nil {
		return fmt.Errorf("name: %w", err)
	}
	return nil
}

// defaultName is part of the stored format. It stays the same when credentials change or the tables
// are reordered, so that neither moves a cursor.
func (s *Sink) defaultName(t sinkType) string {
	values := []string{s.Address()}
	if t.identity != nil {
		values = append(values, t.identity(*s)...)
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", values))
	return fmt.Sprintf("%s-%x", s.Type, sum[:4])
}

// parseURL never passes on the error of [url.Parse], which quotes the URL with its password.
func (t sinkType) parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || !slices.Contains(t.schemes, u.Scheme) || u.Opaque != "" {
		return nil, fmt.Errorf("write a URL such as %s", t.exampleURL)
	}
	// A "/", "#" or "?" in a password ends the host early, so the "@" lands in a later part of the URL.
	atInQuery := u.User == nil && u.Host != "" && u.Path == "" && strings.Contains(u.RawQuery, "@")
	if atInQuery || strings.Contains(u.EscapedPath()+u.Fragment, "@") {
		return nil, errors.New("a password in a URL must be percent-encoded; better, use password_file")
	}
	return u, nil
}

// refuseKey returns the error for a key that only other types have.
func (t sinkType) refuseKey(key string) error {
	owners := typeNames(func(other sinkType) bool { return other.has(key) })
	err := fmt.Errorf("%s: this key is for type %s", key, quoteChoices(owners))
	if t.keysAdvice != "" {
		return fmt.Errorf("%w; %s", err, t.keysAdvice)
	}
	return err
}

// typeNames returns the names of the sink types that match.
func typeNames(matches func(sinkType) bool) []string {
	var names []string
	for _, t := range sinkTypes {
		if matches(t) {
			names = append(names, t.name)
		}
	}
	return names
}
