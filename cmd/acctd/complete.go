package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/internal/output/sacct"
	"github.com/acctd/acctd/record"
)

// A shell waits for its completions, so they come from what can be read in this time.
const (
	completionTime = 2 * time.Second
	maxCompletions = 1000
)

// addCompletions completes the values of -j wherever it selects records, and acct's lists.
func addCompletions(root *cobra.Command, g *globals) {
	for _, cmd := range root.Commands() {
		// Registering fails only for a flag that is missing or has a function already.
		if flag := cmd.Flags().ShorthandLookup("j"); flag != nil && cmd.Flags().Lookup("db") != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, completeList(g.jobIDs))
		}
		if cmd.Name() == "acct" {
			_ = cmd.RegisterFlagCompletionFunc("format", completeList(func(*cobra.Command, string) []string { return sacct.FieldNames() }))
			_ = cmd.RegisterFlagCompletionFunc("state", completeList(func(*cobra.Command, string) []string { return sacct.StateNames() }))
		}
	}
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
	reader, err := (&readFlags{db: cmd.Flags().Lookup("db").Value.String()}).open(ctx, g)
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
		// Only a valid id is safe to hand to a shell.
		if strings.HasPrefix(id, prefix) && (len(ids) == 0 || ids[len(ids)-1] != id) && schema.CheckSelector(id) == nil {
			ids = append(ids[max(len(ids)+1-maxCompletions, 0):], id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
