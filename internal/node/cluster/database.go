// Package cluster has what acctd does with the cluster's database beyond delivering and listing records: the
// usage of jobs, the nodes' heartbeats, and the upkeep that keeps years of both.
package cluster

import (
	"context"
	"database/sql"
	"errors"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/analysis/usage"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/sinks/sqldb"
)

// Source answers for the whole cluster. It is a [Database], or a daemon that has one.
type Source interface {
	Usage(context.Context, *usage.Request) (*usage.Totals, error)
	Nodes(context.Context, nodes.Request) ([]nodes.Node, error)
}

// tablesSince is the version of the schema that first has the tables job_usage and nodes.
const tablesSince = 5

var errOldSchema = errors.New("the cluster's database is too old for this; its owner must run 'acctd migrate', " +
	"and then the script for the roles")

// Database is the cluster's database.
type Database struct {
	*sqldb.DB
	handle schema.Handle
}

// On returns the database behind an open reader.
func On(db *sqldb.DB) *Database { return &Database{db, db.Handle().(schema.Handle)} }

// Open connects to the database at a URL.
func Open(ctx context.Context, url string) (*Database, error) {
	db, err := sqldb.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	return On(db), nil
}

// each calls scan for each row of a statement that has question marks for placeholders.
func (d *Database) each(ctx context.Context, statement string, args []any, scan func(*sql.Rows) error) error {
	return d.handle.Query(ctx, statement, args, func(rows *sql.Rows) error {
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return nil
	})
}

// get reads the one row of a statement.
func (d *Database) get(ctx context.Context, statement string, args []any, targets ...any) error {
	return d.each(ctx, statement, args, func(rows *sql.Rows) error { return rows.Scan(targets...) })
}

func (d *Database) exec(ctx context.Context, statement string, args ...any) error {
	_, err := d.handle.DB.ExecContext(ctx, d.handle.Dialect.Bind(statement), args...)
	return d.handle.Explain(err)
}

// nowMS is the server's clock as an expression. What is compared with it must not depend on any node's.
func (d *Database) nowMS() string {
	if d.handle.Dialect == schema.MariaDB {
		return "CAST(UNIX_TIMESTAMP(NOW(3))*1000 AS SIGNED)"
	}
	return "(EXTRACT(EPOCH FROM NOW())*1000)::BIGINT"
}
