package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/acctd/acctd/internal/dev/compat"
)

func TestListingOfCommands(t *testing.T) {
	var lines []string
	for _, variable := range []string{"ACCTD_STATE_DIR", "ACCTD_CONFIG", "ACCTD_SOCKET"} {
		t.Setenv(variable, "$"+variable) // The listing then shows the variable as its flag's default.
	}
	var list func(*cobra.Command)
	list = func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		lines = append(lines, path)
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			lines = append(lines, fmt.Sprintf("%s --%s %s, default %q, bare %q",
				path, f.Name, f.Value.Type(), f.DefValue, f.NoOptDefVal))
			if f.Shorthand != "" {
				lines = append(lines, fmt.Sprintf("%s --%s is -%s", path, f.Name, f.Shorthand))
			}
			if cmd.PersistentFlags().Lookup(f.Name) != nil {
				lines = append(lines, fmt.Sprintf("%s --%s is inherited", path, f.Name))
			}
		})
		for _, sub := range cmd.Commands() {
			list(sub)
		}
	}
	list(newRoot())
	compat.Listing(t, "commands.txt", lines)
}
