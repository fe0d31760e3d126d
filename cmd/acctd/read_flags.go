package main

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/record"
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
	flags.StringArrayVarP(&f.jobs, "job", "j", nil,
		"select the newest run of `JOB[.STEP]`; a list with commas selects several")
	flags.BoolVar(&f.duplicates, "duplicates", false, "select every run of a job id that was reused")
	f.addDatabaseFlag(cmd)
	return &f
}

func (f *readFlags) addDatabaseFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.db, "db", "", "read the cluster's database at `URL` (postgres:// or mysql://)")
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

// statusIncomplete is the exit status of a command that has answered without some node's store.
const statusIncomplete = 3

// withRecords passes the records that the command is to read to answer, and warns of any that are missing.
func (f *readFlags) withRecords(cmd *cobra.Command, g *globals, answer func(*locate.Records) error) error {
	var incomplete atomic.Bool
	reader, err := g.OpenReader(cmd.Context(), f.db, locate.Gaps{
		NoDaemon: func(gap error) { warn(cmd.ErrOrStderr(), gap.Error()) },
		LeftOut: func(gap error) {
			warn(cmd.ErrOrStderr(), gap.Error())
			incomplete.Store(true)
		},
	})
	if err != nil {
		return err
	}
	defer reader.Close()
	if err := answer(reader); err != nil {
		return err
	}
	if incomplete.Load() {
		return exitError{status: statusIncomplete}
	}
	return nil
}
