package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/acctd/acctd/internal/dev/compat"
)

func TestListingOfCommandsInTheManual(t *testing.T) {
	for _, variable := range []string{"ACCTD_STATE_DIR", "ACCTD_CONFIG", "ACCTD_SOCKET"} {
		t.Setenv(variable, "") // Its value would otherwise show as the default of its flag.
	}
	compat.Page(t, "docs/reference/commands.md", renderCommandsPage(newRoot()))
}

func renderCommandsPage(root *cobra.Command) string {
	var page strings.Builder
	page.WriteString("# Commands\n\n<!-- Generated from the help of each command by scripts/update-listings. -->\n\n")
	page.WriteString("`acctd help COMMAND` prints the same text. ")
	page.WriteString("`acctd completion SHELL` prints a completion script for bash, zsh or fish.\n\n")
	page.WriteString("| Command | Purpose |\n|---|---|\n")
	for _, cmd := range root.Commands() {
		fmt.Fprintf(&page, "| [`%s`](#acctd-%s) | %s |\n", cmd.CommandPath(), cmd.Name(), escapeMarkdown(cmd.Short))
	}
	page.WriteString("\n## Flags of every command\n\n")
	page.WriteString("A flag overrides the environment variable in brackets, and both override the ")
	page.WriteString("[configuration file](config.md).\n")
	renderFlags(&page, root.PersistentFlags())
	for _, cmd := range root.Commands() {
		description := cmd.Long
		if description == "" {
			description = cmd.Short + "."
		}
		fmt.Fprintf(&page, "\n## %s\n\n`%s`\n\n%s\n", cmd.CommandPath(), cmd.UseLine(), escapeMarkdown(description))
		renderFlags(&page, cmd.LocalFlags())
		examples := strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")
		fmt.Fprintf(&page, "\n```text%s\n```\n", examples)
	}
	return page.String()
}

func renderFlags(page *strings.Builder, flags *pflag.FlagSet) {
	if !flags.HasAvailableFlags() {
		return
	}
	page.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		argument, usage := pflag.UnquoteUsage(f)
		name := "--" + f.Name
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		switch {
		case argument != "" && f.NoOptDefVal != "":
			name += "[=" + argument + "]"
		case argument != "":
			name += " " + argument
		}
		fmt.Fprintf(page, "| `%s` | %s | %s |\n", name, shownDefault(f), escapeMarkdown(usage))
	})
}

// shownDefault leaves out a zero value, as the help does. The flag's meaning says what happens then.
func shownDefault(f *pflag.Flag) string {
	switch f.DefValue {
	case "", "false", "[]":
		return ""
	case "0":
		if f.Value.Type() != "string" {
			return ""
		}
	}
	return "`" + strings.ReplaceAll(f.DefValue, "|", `\|`) + "`" // A bare bar would end the table's cell.
}

func escapeMarkdown(text string) string {
	return strings.NewReplacer("|", `\|`, "~", `\~`, "*", `\*`, "<", `\<`).Replace(text)
}
