package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/internal/base/units"
)

// parseFlag parses a text flag and stores its value, if the flag was given.
func parseFlag[T any](cmd *cobra.Command, name string, to *T, parse func(string) (T, error)) error {
	flag := cmd.Flag(name)
	if !flag.Changed {
		return nil
	}
	value, err := parse(flag.Value.String())
	if err != nil {
		return fmt.Errorf("--%s: %w", name, err)
	}
	*to = value
	return nil
}

// parseInterval takes a bare number as seconds, as Slurm's --acctg-freq does.
func parseInterval(text string) (time.Duration, error) {
	interval, err := time.ParseDuration(text)
	if err != nil {
		interval, err = time.ParseDuration(text + "s")
	}
	if err != nil || units.CheckInterval(interval) != nil {
		return 0, fmt.Errorf("%.40q is not a time of %v or more, such as 1s or 250ms", text, units.MinInterval)
	}
	return interval, nil
}
