// Package sitesacct runs Slurm's own sacct, and reads what it says of steps.
package sitesacct

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/analysis/comparison"
)

// Program is the path of Slurm's sacct.
type Program string

// Find returns the first sacct on PATH that is not acctd under that name.
func Find(ctx context.Context) (Program, error) {
	var own string
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if !filepath.IsAbs(dir) { // as in package exec, nothing is run from the current directory
			continue
		}
		path, err := exec.LookPath(filepath.Join(dir, "sacct"))
		if err != nil {
			continue
		}
		// Asking for the version tells a link, a copy and a wrapper script alike. If it fails, so will the
		// real call, which reports why.
		version, _ := exec.CommandContext(ctx, path, "--version").Output()
		if !bytes.HasPrefix(version, []byte("acctd")) {
			return Program(path), nil
		}
		own = path
	}
	if own != "" {
		return "", fmt.Errorf("%q is acctd itself, and PATH has no other sacct; add the directory of Slurm's", own)
	}
	return "", errors.New("there is no sacct on PATH; run this where Slurm's commands are installed")
}

// Steps returns every attempt of the steps of the given jobs, on all clusters.
func (p Program) Steps(ctx context.Context, jobs []string) ([]comparison.SacctStep, error) {
	// One id that Slurm cannot have given would make sacct refuse the whole list.
	slurmID := regexp.MustCompile(`^[1-9][0-9]{0,9}([_+][0-9]{1,9})?$`)
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job string) bool { return !slurmID.MatchString(job) })
	if len(jobs) == 0 {
		return nil, nil
	}
	cmd := exec.CommandContext(ctx, string(p), "--noheader", "--parsable2", "--noconvert", "--duplicates",
		"--allclusters", "--format="+format, "--jobs="+strings.Join(jobs, ","))
	cmd.Env = append(os.Environ(), "SLURM_TIME_FORMAT=%s")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	complaint := strings.Join(strings.Fields(stderr.String()), " ")
	if err != nil {
		return nil, fmt.Errorf("%s failed with %w: %.400q", p, err, complaint)
	}
	// Some errors of slurmdbd leave sacct with nothing to print and the status 0.
	if len(output) == 0 && strings.Contains(complaint, "error:") {
		return nil, fmt.Errorf("%s failed: %.400q", p, complaint)
	}
	steps, err := parse(string(output))
	if err != nil {
		return nil, fmt.Errorf("reading the output of %s: %w", p, err)
	}
	return steps, nil
}
