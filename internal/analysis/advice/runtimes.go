package advice

import (
	"slices"

	"github.com/acctd/acctd/internal/analysis/jobview"
)

// Runtime sizes its heap by the memory limit, unless it is told a size. A lower limit can then kill a job that fits.
type Runtime struct {
	Name     string
	Percent  int64  // of the limit that it allows itself
	Setting  string // that fixes the size
	programs []string
}

var runtimes = []Runtime{
	{"Java", 25, "-Xmx", []string{"java", "jshell"}},
	{"Node.js", 50, "--max-old-space-size", []string{"node", "nodejs"}},
	{"Dask", 60, "memory_limit", []string{"dask", "dask-worker"}},
	{"Ray", 30, "object_store_memory", []string{"raylet"}},
	{".NET", 75, "DOTNET_GCHeapHardLimit", []string{"dotnet"}},
	{"DuckDB", 80, "memory_limit", []string{"duckdb"}},
}

// coverRuntimes raises the advice until each runtime's share holds all that it used. The old limit did, so that
// is the most that it takes.
func (m *Memory) coverRuntimes(attempt *jobview.Attempt) {
	cover := func(program string, bytes int64) {
		at := slices.IndexFunc(runtimes, func(r Runtime) bool { return slices.Contains(r.programs, program) })
		if at < 0 {
			return
		}
		safe := roundUp(bytes * 100 / runtimes[at].Percent)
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
