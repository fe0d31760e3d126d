package config

import (
	"net/url"

	"github.com/acctd/acctd/sinks"
)

// SQL is the type of the sink that writes to the cluster's accounting database.
const SQL = "sql"

// sinkType is all that the program knows about one value of the key "type".
type sinkType struct {
	name       string
	schemes    []string // that the url may have
	exampleURL string

	// keys are the fields of [Sink] that the type has, by their TOML names, besides the common keys
	// and those of its secrets. A key that ends in _file is a path, and is made absolute.
	keys []string
	// secrets are names such as "token", each of which stands for the keys NAME_file and NAME_env.
	secrets []string
	// urlSecrets and urlFiles are the parameters of the url that hold a secret, or the path of a file.
	urlSecrets, urlFiles []string
	// keysAdvice is added to the error about a key that only another type has. It may be empty.
	keysAdvice string

	// check fills in the type's defaults, and returns an error that starts with the key at fault. It may be nil.
	check func(*Sink, *url.URL) error
	// identity returns the values besides the address that say where the data goes. They are hashed
	// into the default name of the sink's cursor, so a released list must never change. It may be nil.
	identity func(Sink) []string
	// takes answers as the open sink would. Delivery asks before any secret has been read.
	takes func(Sink) sinks.Content
	// open makes the sink without contacting its server.
	open func(Sink, Secrets) (sinks.Sink, error)
}

// sinkTypes declares every type of sink once. docs/internals/extending.md says how to add one.
var sinkTypes = []sinkType{
	{
		name:       SQL,
		schemes:    []string{"postgres", "postgresql", "mysql", "mariadb"},
		exampleURL: "postgres://acctd@db/acct or mysql://acctd@db/acct",
		secrets:    []string{"password"},
		urlSecrets: []string{"password", "sslpassword"},
		urlFiles:   []string{"passfile", "sslkey", "sslcert", "sslrootcert", "ssl-ca"},
		keysAdvice: "an SQL sink has its user, database and TLS settings in the url",
		identity:   sqlIdentity,
		takes:      func(Sink) sinks.Content { return sinks.Records },
		open:       openSQL,
	},
	{
		name:       "influx",
		schemes:    []string{"http", "https"},
		exampleURL: influxExampleURL,
		keys: []string{
			"database", "retention_policy", "username", "org", "bucket", "ca_file", "gzip", "schema", "points",
		},
		secrets:  []string{"password", "token"},
		check:    checkInflux,
		identity: influxIdentity,
		takes:    influxTakes,
		open:     openInflux,
	},
}
