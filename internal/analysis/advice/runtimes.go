package advice

import (
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
	"github.com/acctd/acctd/internal/base/units"
)

// Runtime sizes its heap by the memory limit, unless it is told a size. A lower limit can then kill a job that fits.
type Runtime struct {
	Name     string
	Percent  int64  // of the limit that it allows itself
	Setting  string // that fixes the size
	programs []string
	// fullSpeedBytes is the limit below which it collects garbage far more often, however little it holds.
	fullSpeedBytes int64
}

var runtimes = []Runtime{
	{Name: "Java", Percent: 25, Setting: "-Xmx", programs: []string{"java", "jshell"}},
	{
		Name: "Node.js", Percent: 50, Setting: "--max-old-space-size and --max-semi-space-size",
		programs: []string{"node", "nodejs"}, fullSpeedBytes: 4 * units.GiB,
	},
	{Name: "Dask", Percent: 60, Setting: "memory_limit", programs: []string{"dask", "dask-worker"}},
	{Name: "Ray", Percent: 30, Setting: "object_store_memory", programs: []string{"raylet"}},
	{Name: ".NET", Percent: 75, Setting: "DOTNET_GCHeapHardLimit", programs: []string{"dotnet"}},
	{Name: "DuckDB", Percent: 80, Setting: "memory_limit", programs: []string{"duckdb"}},
}

// coverRuntimes raises the advice until each runtime's share holds all that it used. The old limit did, so that
// is the most that it takes.
func (m *Memory) coverRuntimes(attempt *jobview.Attempt) {
	cover := func(program string, bytes int64) {
		at := slices.IndexFunc(runtimes, func(r Runtime) bool { return slices.Contains(r.programs, program) })
		if at < 0 {
			return
		}
		safe := max(roundUp(bytes*100/runtimes[at].Percent), runtimes[at].fullSpeedBytes)
		if limit := m.Fullest.MemLimitBytes.Or(0); limit > 0 {
			safe = min(safe, roundUpToMiB(limit))
		}
		if safe > m.Bytes {
			m.Bytes, m.Runtime = safe, &runtimes[at]
		}
	}
	for _, program := range attempt.Programs {
		cover(program.Name, program.Bytes)
	}
	if len(attempt.Programs) == 0 { // a step is named after its program, unless the user has named it
		for i := range attempt.Rows {
			cover(attempt.Rows[i].Name, attempt.Rows[i].MaxRSSBytes.Or(0))
		}
	}
}
