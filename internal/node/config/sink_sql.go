package config

import (
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/sinks/sqldb"
)

// sqlIdentity has nothing to add to the address. The six empty values are part of the stored names.
func sqlIdentity(Sink) []string { return make([]string, 6) }

func openSQL(s Sink, secrets Secrets) (sinks.Sink, error) {
	return sqldb.NewSink(s.URL, secrets["password"])
}
