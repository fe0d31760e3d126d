package sacct

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
)

// Options holds sacct's flags as they were typed.
type Options struct {
	// HelpFormat and Version ask for something other than a report.
	HelpFormat, Version bool

	jobs, states, users, names, accounts, partitions, clusters, nodes []string

	start, end, nodeCount, cpuCount, minLimit, maxLimit, wholeHetJob string
	allUsers, allClusters, allocations, duplicates, truncate         bool

	format                            []string
	brief, long, noHeader, noConvert  bool
	parsable, trailingDelimiter       bool
	delimiter, units, unsupportedFlag string
}

// AddFlags defines sacct's flags. Define any others first: as in sacct, each can be abbreviated.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&o.jobs, "jobs", "j", nil, "`list` of JOB or JOB.STEP")
	flags.StringArrayVarP(&o.states, "state", "s", nil,
		"`list` of states that jobs were in during the time window, such as F,OOM")
	flags.StringVarP(&o.start, "starttime", "S", "",
		"start of the window, as a `time` such as 2026-12-25T05:00 or now-2days (default midnight)")
	flags.StringVarP(&o.end, "endtime", "E", "", "end `time` of the window (default now)")
	flags.StringArrayVarP(&o.users, "user", "u", nil, "`list` of user names or uids")
	flags.BoolVarP(&o.allUsers, "allusers", "a", false, "jobs of all users whose records you may read")
	flags.StringArrayVar(&o.names, "name", nil, "`list` of job names")
	flags.StringArrayVarP(&o.accounts, "accounts", "A", nil, "`list` of accounts")
	flags.StringArrayVarP(&o.partitions, "partition", "r", nil, "`list` of partitions")
	flags.StringArrayVarP(&o.clusters, "clusters", "M", nil, "`list` of clusters (default all)")
	flags.BoolVarP(&o.allClusters, "allclusters", "L", false, "jobs of all clusters")
	flags.StringArrayVarP(&o.nodes, "nodelist", "N", nil, "jobs that ran on any of these `nodes`, such as n[01-04]")
	flags.StringVarP(&o.nodeCount, "nnodes", "i", "", "jobs with this number of nodes, or a `range` such as 2-8")
	flags.StringVarP(&o.cpuCount, "ncpus", "I", "", "jobs with this number of CPUs, or a `range`")
	flags.StringVarP(&o.minLimit, "timelimit-min", "k", "", "jobs with this time `limit`; with -K, at least this one")
	flags.StringVarP(&o.maxLimit, "timelimit-max", "K", "", "with -k, jobs with at most this time `limit`")
	flags.StringVar(&o.wholeHetJob, "whole-hetjob", "",
		"`yes` adds the other parts of a heterogeneous job, no leaves them out")
	flags.Lookup("whole-hetjob").NoOptDefVal = "yes"
	flags.BoolVarP(&o.allocations, "allocations", "X", false, "jobs only, without their steps")
	flags.BoolVarP(&o.duplicates, "duplicates", "D", false, "every run and attempt of a job id, not only the last")
	flags.BoolVarP(&o.truncate, "truncate", "T", false, "cut start, end and elapsed time to the window")

	flags.StringArrayVarP(&o.format, "format", "o", nil,
		"`fields` to print, each with an optional %width (SACCT_FORMAT)")
	flags.BoolVarP(&o.brief, "brief", "b", false, "print "+briefFormat)
	flags.BoolVarP(&o.long, "long", "l", false, "print sacct's long set of fields")
	flags.BoolVarP(&o.noHeader, "noheader", "n", false, "print no header")
	flags.BoolFuncP("parsable", "p", "end each field with the delimiter", o.setParsable(true))
	flags.BoolFuncP("parsable2", "P", "put the delimiter between fields", o.setParsable(false))
	flags.StringVar(&o.delimiter, "delimiter", "|", "`text` for -p and -P")
	flags.StringVar(&o.units, "units", "", "`unit` of sizes: K, M, G, T or P")
	flags.BoolVar(&o.noConvert, "noconvert", false, "keep sizes in their own units")
	flags.BoolVarP(&o.HelpFormat, "helpformat", "e", false, "list the fields")
	flags.BoolVarP(&o.Version, "version", "V", false, "print the version")
	flags.BoolP("help", "h", false, "help for acct")

	o.addHiddenFlags(flags)
	flags.SetNormalizeFunc(abbreviations(flags))
}

func (o *Options) setParsable(trailing bool) func(string) error {
	return func(string) error {
		o.parsable, o.trailingDelimiter = true, trailing
		return nil
	}
}

// addHiddenFlags defines the flags that would change nothing, and those that ask for what acctd does
// not record. The latter are refused, since to ignore them would give a wrong answer.
func (o *Options) addHiddenFlags(flags *pflag.FlagSet) {
	for _, spec := range []string{"verbose v", "local", "federation", "array", "expand-patterns"} {
		name, short, _ := strings.Cut(spec, " ")
		flags.BoolP(name, short, false, "")
		flags.Lookup(name).Hidden = true
	}
	for _, spec := range []string{
		"associations x", "batch-script B", "completion c", "constraints C", "env-vars", "file f", "flags F",
		"gid g", "json", "qos q", "reason R", "wckeys W", "yaml",
	} {
		name, short, _ := strings.Cut(spec, " ")
		flags.BoolFuncP(name, short, "", func(string) error {
			o.unsupportedFlag = name
			return nil
		})
		flags.Lookup(name).Hidden = true
	}
}

func (o *Options) checkSupported() error {
	switch o.unsupportedFlag {
	case "":
		return nil
	case "json", "yaml":
		return fmt.Errorf("sacct's --%s is not supported; use -P, or 'acctd jobs --json'", o.unsupportedFlag)
	case "gid", "qos":
		return fmt.Errorf("sacct's --%s is not supported; print the fields Group and QOS, and select by them", o.unsupportedFlag)
	default:
		return fmt.Errorf("sacct's --%s is not supported: acctd does not record what it needs", o.unsupportedFlag)
	}
}

// abbreviations resolves sacct's synonyms, and prefixes that fit only one flag, such as --start.
func abbreviations(flags *pflag.FlagSet) func(*pflag.FlagSet, string) pflag.NormalizedName {
	meanings := map[string]string{"uid": "user", "fields": "format", "group": "gid", "usage": "help"}
	flags.VisitAll(func(f *pflag.Flag) { meanings[f.Name] = f.Name })
	return func(_ *pflag.FlagSet, typed string) pflag.NormalizedName {
		if name, found := meanings[typed]; found {
			return pflag.NormalizedName(name)
		}
		var fits []string
		for spelling, name := range meanings {
			if strings.HasPrefix(spelling, typed) {
				fits = append(fits, name)
			}
		}
		if len(fits) == 1 {
			typed = fits[0]
		}
		return pflag.NormalizedName(typed)
	}
}
