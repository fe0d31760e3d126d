package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/base/when"
	"github.com/acctd/acctd/record"
)

// selectionFlags are the flags that all listings share.
type selectionFlags struct {
	*readFlags
	users, accounts, nodes, names, states []string
}

func addSelectionFlags(cmd *cobra.Command) *selectionFlags {
	f := &selectionFlags{readFlags: addReadFlags(cmd)}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.users, "user", nil, "select these `users`, by name or uid")
	flags.StringSliceVar(&f.accounts, "account", nil, "select these `accounts`")
	flags.StringArrayVar(&f.nodes, "node", nil, "select these `nodes`, such as n[01-04],gpu1")
	flags.StringArrayVar(&f.names, "name", nil, "select jobs or steps of this `name`, in which * is any text; repeat it for several")
	flags.StringSliceVar(&f.states, "state", nil, "select these `states`, such as FAILED,OOM")
	flags.String("since", "", "select what ran at or after `TIME`, such as 2026-01-31, 08:00 or now-2days")
	flags.String("until", "", "select what ran at or before `TIME`")
	return f
}

func (f *selectionFlags) selection(cmd *cobra.Command) (*selection.Selection, error) {
	// An empty value is more likely an unset variable than a wish for everything.
	for name, values := range map[string][]string{
		"user": f.users, "account": f.accounts, "node": f.nodes, "name": f.names, "state": f.states,
	} {
		if cmd.Flags().Changed(name) && strings.Trim(strings.Join(values, ""), ", ") == "" {
			return nil, fmt.Errorf("--%s is empty", name)
		}
	}
	query, err := f.query()
	s := &selection.Selection{Query: query, Accounts: f.accounts, Names: f.names}
	parseTime := func(text string) (record.Time, error) {
		t, err := when.Parse(text, time.Now())
		return record.At(t), err
	}
	err = cmp.Or(err, parseFlag(cmd, "since", &s.Since, parseTime), parseFlag(cmd, "until", &s.Until, parseTime))
	if err != nil {
		return nil, err
	}
	if s.Since.Known() && s.Since.Min(s.Until) != s.Since {
		return nil, errors.New("--since is after --until")
	}
	for _, text := range f.states {
		state, err := selection.ParseState(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--state: %w", err)
		}
		s.States = append(s.States, state)
	}
	if err := s.SelectNodes(strings.Join(f.nodes, ",")); err != nil {
		return nil, fmt.Errorf("--node: %w", err)
	}
	s.SelectUsers(f.users, users.UID)
	return s, nil
}
