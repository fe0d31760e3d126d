package schema

import (
	"regexp"
	"strings"

	"github.com/acctd/acctd/record"
)

// A final record can be made twice: Slurm's last report completes one, an import adds tasks to a step,
// or a node has lost its store and finishes a task again from what is left. Only the database that
// holds the first can tell which is better, so the rule is part of the statement that writes them.

// quality returns what makes a final row good, most important first. Each term is an expression that
// is greater for the better row and never NULL, with columns in braces.
func (t *Table[T]) quality() []string {
	if t.name == "programs" {
		return []string{"COALESCE({runs},0)", "COALESCE({cpu_user_us},0)+0.0+COALESCE({cpu_system_us},0)"}
	}
	lacks := func(flag record.Flag) string { return "{flags} NOT LIKE '%" + string(flag) + "%'" }
	terms := []string{lacks(record.EndUnseen)}
	if t.name == "steps" {
		terms = append(terms, "{tasks}")
	}
	return append(terms,
		"COALESCE({exit_code},{exit_signal}) IS NOT NULL",
		"{cpu_user_us} IS NOT NULL",
		lacks(record.CgroupLost)+" AND "+lacks(record.PollMissed),
		"COALESCE({max_rss_source},'')='"+string(record.Exact)+"'",
		"{max_rss_bytes} IS NOT NULL",
		lacks(record.Recovered),
		"COALESCE({cpu_user_us},0)+0.0+COALESCE({cpu_system_us},0)", // as a decimal, the sum cannot overflow
	)
}

var columnInBraces = regexp.MustCompile(`\{(\w+)\}`)

// replaces returns the condition on which an offered row replaces the stored one. The arguments say how
// a column of each is written, with $1 for its name.
func (t *Table[T]) replaces(stored, offered string) string {
	quality := "((" + strings.Join(t.quality(), "),(") + "))"
	return columnInBraces.ReplaceAllString("{state}='RUNNING' OR ", stored) +
		columnInBraces.ReplaceAllString("{state}<>'RUNNING' AND "+quality, offered) + ">=" +
		columnInBraces.ReplaceAllString(quality, stored)
}
