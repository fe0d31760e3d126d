package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode"
)

// The endings of the keys that hold the path of a file, and the name of an environment variable.
const (
	fileSuffix = "_file"
	envSuffix  = "_env"
)

// Secrets holds a sink's secrets by the names that its type gives them, such as "password". One that
// the configuration does not give is empty.
type Secrets map[string]string

// ReadSecrets reads the sink's secrets from their files and variables.
func (s Sink) ReadSecrets() (Secrets, error) {
	secrets := Secrets{}
	for _, name := range s.sinkType().secrets {
		secret, err := s.secretSource(name).read()
		if err != nil {
			return nil, err
		}
		secrets[name] = secret
	}
	return secrets, nil
}

// SecretsInURL returns the secrets that are written in the sink's URL. Some may be empty.
func (s Sink) SecretsInURL() []string {
	u, err := url.Parse(s.URL)
	if err != nil {
		return nil
	}
	password, _ := u.User.Password()
	secrets := []string{password}
	for _, parameter := range s.sinkType().urlSecrets {
		secrets = append(secrets, u.Query().Get(parameter))
	}
	return secrets
}

// checkAccess returns an error if this process cannot read a secret or a file that the sink needs.
func (s Sink) checkAccess() error {
	if _, err := s.ReadSecrets(); err != nil {
		return err
	}
	if u, err := url.Parse(s.URL); err == nil {
		for _, parameter := range s.sinkType().urlFiles {
			// The driver decides what a missing file means. An absent parameter is such a file too.
			if _, err := readText(u.Query().Get(parameter), maxFileBytes); errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%s: %w", parameter, err)
			}
		}
	}
	for key, path := range s.givenKeys() {
		secret, isFile := strings.CutSuffix(key, fileSuffix)
		if !isFile || slices.Contains(s.sinkType().secrets, secret) {
			continue
		}
		if _, err := readText(path.String(), maxFileBytes); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

// secretSource says where one secret is kept: in a file, in a variable or, if both are empty, nowhere.
type secretSource struct {
	name     string
	path     string
	variable string
}

func (s *Sink) secretSource(name string) secretSource {
	source := secretSource{name: name}
	for key, value := range s.givenKeys() {
		switch key {
		case name + fileSuffix:
			source.path = value.String()
		case name + envSuffix:
			source.variable = value.String()
		}
	}
	return source
}

// read returns the secret. Its errors do not name the variable, since a user may have written the
// secret itself in that place.
func (s secretSource) read() (string, error) {
	var secret, where string
	switch {
	case s.path != "":
		text, err := readText(s.path, maxSecretBytes)
		if err != nil {
			return "", fmt.Errorf("%s_file: %w", s.name, err)
		}
		secret = string(text)
		where = s.name + "_file " + s.path
	case s.variable != "":
		secret = os.Getenv(s.variable)
		where = "the variable that " + s.name + "_env names"
	default:
		return "", nil
	}
	secret = strings.TrimSpace(secret)
	if secret == "" {
		return "", fmt.Errorf("%s is empty", where)
	}
	if strings.ContainsFunc(secret, unicode.IsControl) {
		return "", fmt.Errorf("%s must hold the %s alone, on one line", where, s.name)
	}
	return secret, nil
}
