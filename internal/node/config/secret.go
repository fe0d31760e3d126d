package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"unicode"
)

// Password reads the password from its file or variable. It is empty if the sink names neither.
func (s Sink) Password() (string, error) {
	return readSecret("password", s.PasswordFile, s.PasswordEnv)
}

// Token reads the token from its file or variable. It is empty if the sink names neither.
func (s Sink) Token() (string, error) { return readSecret("token", s.TokenFile, s.TokenEnv) }

// CA reads the certificates in ca_file. There are none if the sink names no such file.
func (s Sink) CA() ([]byte, error) {
	if s.CAFile == "" {
		return nil, nil
	}
	text, err := readSmall(s.CAFile, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	return plainText(text), nil
}

// readable returns an error if this process cannot have one of the sink's secrets.
func (s Sink) readable() error {
	if _, err := s.Password(); err != nil {
		return err
	}
	if _, err := s.Token(); err != nil {
		return err
	}
	if u, err := url.Parse(s.URL); err == nil {
		for _, parameter := range []string{"passfile", "sslkey", "sslcert", "sslrootcert", "ssl-ca"} {
			path := u.Query().Get(parameter)
			if _, err := readSmall(path, maxFileBytes); path != "" && errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%s: %w", parameter, err)
			}
		}
	}
	_, err := s.CA()
	return err
}

func readSecret(kind, path, variable string) (string, error) {
	var secret, source string
	switch {
	case path != "":
		text, err := readSmall(path, maxSecretBytes)
		if err != nil {
			return "", fmt.Errorf("%s_file: %w", kind, err)
		}
		secret, source = string(plainText(text)), kind+"_file "+path
	case variable != "":
		secret, source = os.Getenv(variable), "the variable that "+kind+"_env names"
	default:
		return "", nil
	}
	secret = strings.TrimSpace(secret)
	if secret == "" {
		return "", fmt.Errorf("%s is empty", source)
	}
	if strings.ContainsFunc(secret, unicode.IsControl) {
		return "", fmt.Errorf("%s must hold the %s alone, on one line", source, kind)
	}
	return secret, nil
}
