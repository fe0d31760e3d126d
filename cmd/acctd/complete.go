package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/analysis/selection"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/internal/output/sacct"
	"github.com/acctd/acctd/record"
)

// The user waits while the shell completes, so completion offers only what can be read in this time.
const (
	completionTime = 2 * time.Second
	maxCompletions = 1000
)

// addCompletions completes the values of -j wherever it selects records, and acct's lists.
func addCompletions(root *cobra.Command, g *globals) {
	for _, cmd := range root.Commands() {
		// Registering fails only for a flag that is missing or has a function already.
		flag := cmd.Flags().ShorthandLookup("j")
		if flag != nil && cmd.Flags().Lookup("db") != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, completeList(g.jobIDs))
		}
		if cmd.Name() == "acct" {
			_ = cmd.RegisterFlagCompletionFunc("format", completeNames(sacct.FieldNames))
		}
		if cmd.Flags().Lookup("state") != nil {
			_ = cmd.RegisterFlagCompletionFunc("state", completeNames(selection.StateNames))
		}
	}
}

// completeNames completes a list whose items come from a fixed set.
func completeNames(names func() []string) cobra.CompletionFunc {
	return completeList(func(*cobra.Command, string) []string { return names() })
}

// completeList completes the last item of a list with commas.
func completeList(candidates func(cmd *cobra.Command, prefix string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		last := strings.LastIndexByte(typed, ',') + 1
		var completions []cobra.Completion
		for _, candidate := range candidates(cmd, typed[last:]) {
			if strings.HasPrefix(strings.ToLower(candidate), strings.ToLower(typed[last:])) {
				completions = append(completions, typed[:last]+candidate)
			}
		}
		return completions, cobra.ShellCompDirectiveNoFileComp
	}
}

// jobIDs returns the last job ids that start with prefix, or JOB.STEP once the dot is typed.
func (g *globals) jobIDs(cmd *cobra.Command, prefix string) []string {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	ignore := func(error) {} // a warning would garble the line that is being typed
	reader, err := g.OpenReader(ctx, cmd.Flag("db").Value.String(), locate.Gaps{NoDaemon: ignore, LeftOut: ignore})
	if err != nil {
		return nil
	}
	defer reader.Close()
	var ids []string
	for step, err := range reader.Steps(ctx, record.Query{}) {
		if err != nil {
			break
		}
		id := step.Job
		if strings.HasPrefix(prefix, id+".") {
			id += "." + step.Step
		}
		repeated := len(ids) > 0 && ids[len(ids)-1] == id
		// Only a valid id is safe to hand to a shell.
		if repeated || !strings.HasPrefix(id, prefix) || schema.CheckSelector(id) != nil {
			continue
		}
		if len(ids) == maxCompletions {
			ids = ids[1:]
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
