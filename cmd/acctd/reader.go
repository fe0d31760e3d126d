package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks/sqldb"
	"github.com/acctd/acctd/store"
)

// readFlags are the flags by which a command selects records and says where they are.
type readFlags struct {
	jobs       []string
	duplicates bool
	db         string
}

func addReadFlags(cmd *cobra.Command) *readFlags {
	var f readFlags
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.jobs, "job", "j", nil, "select the newest run of `JOB[.STEP]`; a list with commas selects several")
	flags.BoolVar(&f.duplicates, "duplicates", false, "select every run of a job id that was reused")
	flags.StringVar(&f.db, "db", "", "read the cluster's database at `URL` (postgres:// or mysql://)")
	return &f
}

func (f *readFlags) query() (record.Query, error) {
	q := record.Query{Duplicates: f.duplicates}
	for _, list := range f.jobs {
		for selector := range strings.SplitSeq(list, ",") {
			selector = strings.TrimSpace(selector)
			if err := schema.CheckSelector(selector); err != nil {
				return q, fmt.Errorf("-j: %w", err)
			}
			q.Jobs = append(q.Jobs, record.Selector(selector))
		}
	}
	return q, nil
}

// open returns the records that the command is to read.
func (f *readFlags) open(ctx context.Context, g *globals) (store.Reader, error) {
	if f.db != "" {
		db, err := sqldb.Open(ctx, f.db)
		if err != nil {
			return nil, err
		}
		return db, nil
	}
	dir, err := g.storeDir()
	if err != nil {
		return nil, err
	}
	return g.withDaemon(ctx, dir)
}

// storeDir returns the state directory: that of the flag, the environment or the file, else the default.
func (g *globals) storeDir() (string, error) {
	c, err := g.config()
	if err != nil || c.StateDir != "" {
		return c.StateDir, err
	}
	return store.DefaultDir()
}

// openStore opens this node's store for writing.
func (g *globals) openStore(ctx context.Context) (*store.Store, error) {
	dir, err := g.storeDir()
	if err != nil {
		return nil, err
	}
	c, err := g.config()
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, dir, c.Node)
}
