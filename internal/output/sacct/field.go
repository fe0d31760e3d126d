package sacct

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultFormat = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
	briefFormat   = "JobID,State,ExitCode"
	longFormat    = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize," +
		"MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages," +
		"MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode," +
		"AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy," +
		"MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead," +
		"MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES," +
		"TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask," +
		"TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot," +
		"TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot"

	maxWidth = 4096
)

// field is one column.
type field struct {
	name       string
	width      int // negative aligns to the left
	value      func(cells) string
	needsTasks bool
}

// recorded is a field whose value comes from the records.
func recorded(name string, width int, value func(cells) string) field {
	return field{name: name, width: width, value: value}
}

// blank is a field that sacct has and acctd cannot know.
func blank(name string, width int) field {
	return recorded(name, width, func(cells) string { return "" })
}

// jobOnly leaves a field empty in the rows of steps.
func jobOnly(value func(cells) string) func(cells) string {
	return func(c cells) string {
		if !c.isJob() {
			return ""
		}
		return value(c)
	}
}

// ofTasks is a statistic of one metric over the tasks of a step.
func ofTasks(name string, width int, m metric, which statistic) field {
	return field{name, width, func(c cells) string {
		return c.spreads[m].text(which, func(n int64) string {
			if m == read || m == written {
				return c.units.disk(n)
			}
			return c.amount(m, n)
		})
	}, true}
}

// tres is one of Slurm's trackable resources.
type tres struct {
	name   string
	metric metric
}

func tresIn(name string, width int, which statistic) field {
	return tresField(name, width, which,
		tres{"cpu", cpu}, tres{"fs/disk", read}, tres{"mem", rss}, tres{"pages", pages}, tres{"vmem", charged})
}

func tresOut(name string, width int, which statistic) field {
	return tresField(name, width, which, tres{"fs/disk", written})
}

// tresField is a list such as cpu=00:00:02,mem=120M, of those resources that are known.
func tresField(name string, width int, which statistic, resources ...tres) field {
	return field{name, width, func(c cells) string {
		var pairs []string
		for _, r := range resources {
			value := c.spreads[r.metric].text(which, func(n int64) string { return c.amount(r.metric, n) })
			if value != "" {
				pairs = append(pairs, r.name+"="+value)
			}
		}
		return strings.Join(pairs, ",")
	}, true}
}

// parseFormat reads a list such as JobID%-20,maxrss,elap.
func parseFormat(format string) ([]field, error) {
	catalogue := append(listedFields(), laterFields()...)
	var fields []field
	for _, item := range splitList(format) {
		name, width, hasWidth := strings.Cut(item, "%")
		chosen := listedFields()
		if !strings.EqualFold(name, "ALL") {
			at := slices.IndexFunc(catalogue, func(f field) bool { return strings.EqualFold(f.name, name) })
			if at < 0 && name != "" {
				at = slices.IndexFunc(catalogue, func(f field) bool { return hasPrefixFold(f.name, name) })
			}
			if at < 0 {
				//nolint:staticcheck // scripts look for these words of sacct, with their capital letter
				return nil, fmt.Errorf("Invalid field requested: %.60q; --helpformat lists the fields", name)
			}
			chosen = []field{catalogue[at]}
		}
		if hasWidth {
			n, err := strconv.Atoi(width)
			if err != nil || n < -maxWidth || n > maxWidth {
				return nil, fmt.Errorf("the width in %.60q must be a number from -%d to %d", item, maxWidth, maxWidth)
			}
			for i := range chosen {
				chosen[i].width = n
			}
		}
		fields = append(fields, chosen...)
	}
	if len(fields) == 0 {
		return nil, fmt.Errorf("the format %.60q names no field; --helpformat lists them", format)
	}
	return fields, nil
}

func hasPrefixFold(s, prefix string) bool {
	return len(prefix) <= len(s) && strings.EqualFold(s[:len(prefix)], prefix)
}

// splitList returns the items of comma-separated lists, trimmed and without empty ones.
func splitList(lists ...string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// FieldNames returns the names that --helpformat lists.
func FieldNames() []string {
	var names []string
	for _, f := range listedFields() {
		names = append(names, f.name)
	}
	return names
}

// HelpFormat writes what sacct --helpformat does.
func HelpFormat(w io.Writer) error {
	var text strings.Builder
	for names := range slices.Chunk(FieldNames(), 4) {
		for i, name := range names {
			if i > 0 {
				text.WriteByte(' ')
			}
			fmt.Fprintf(&text, "%-19s", name)
		}
		text.WriteByte('\n')
	}
	_, err := io.WriteString(w, text.String())
	return err
}
