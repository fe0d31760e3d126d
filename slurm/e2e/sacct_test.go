//go:build slurm

package e2e

import (
	"flag"
	"strconv"
	"strings"

	"github.com/acctd/acctd/internal/dev/testenv"
)

const mib = 1 << 20

func flagValue(name string) string { return flag.Lookup(name).Value.String() }

// row is a line of sacct or sstat, by field name.
type row map[string]string

func (c *cluster) rows(program, fields string, args ...string) map[string]row {
	c.Helper()
	names, rows := strings.Split("JobID,"+fields, ","), map[string]row{}
	args = append(args, "-nP", "--noconvert", "-o", strings.Join(names, ","))
	for line := range strings.Lines(c.do(program, args...)) {
		values, fields := strings.Split(strings.TrimSuffix(line, "\n"), "|"), row{}
		for i, value := range values[:min(len(values), len(names))] {
			fields[names[i]] = value
		}
		rows[values[0]] = fields
	}
	return rows
}

// sacct waits until slurmdbd has the end of a job or step.
func (c *cluster) sacct(id, fields string) (found row) {
	c.Helper()
	job, _, isStep := strings.Cut(id, ".")
	c.await("sacct to show the end of "+id, func() bool {
		found = c.rows("sacct", "State,TRESUsageInAve,"+fields, "-j", job)[id]
		// A step shows the end of its job before its own figures arrive.
		return found != nil && found["State"] != "RUNNING" && found["State"] != "PENDING" &&
			(!isStep || found["TRESUsageInAve"] != "")
	})
	return found
}

func (c *cluster) sstat(step, fields string) row {
	c.Helper()
	return c.rows("sstat", fields, "-j", step)[step]
}

// number reads Slurm's sizes and times, the latter in milliseconds. Anything else is -1.
func number(text string) int64 {
	scale := 1.0
	if strings.Contains(text, ":") {
		total := 0.0
		for part := range strings.SplitSeq(text, ":") {
			value, _ := strconv.ParseFloat(part, 64)
			total = 60*total + value
		}
		return int64(1000 * total)
	}
	i := strings.IndexAny(text, "KMG")
	if i > 0 {
		scale = float64(int64(1024) << (10 * strings.IndexByte("KMG", text[i])))
		text = text[:i]
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return -1
	}
	return int64(value * scale)
}

// tres returns one figure of a field such as TRESUsageInTot.
func tres(field, name string) int64 {
	for pair := range strings.SplitSeq(field, ",") {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return number(value)
		}
	}
	return -1
}

func (c *cluster) checkNear(what string, got, want int64) {
	c.Helper()
	if !testenv.NearPeak(got, want) {
		c.Errorf("%s is %.1f MiB, want %d", what, float64(got)/mib, want/mib)
	}
}

func (c *cluster) checkWithin(what string, got, low, high int64) {
	c.Helper()
	if got < low || got > high {
		c.Errorf("%s is %d, want %d to %d", what, got, low, high)
	}
}

func check[T comparable](c *cluster, what string, got, want T) {
	c.Helper()
	if got != want {
		c.Errorf("%s is %+v, want %+v", what, got, want)
	}
}
