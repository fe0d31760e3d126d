package sampler

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

func seedFromCaptures(f *testing.F, patterns ...string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(testenv.Root(f), "testdata", "cgroups", "*", pattern))
		if len(paths) == 0 {
			f.Fatalf("no capture matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(text)
		}
	}
}

func wantSane(t *testing.T, figures ...record.Int) {
	t.Helper()
	for i, n := range figures {
		if n.Or(0) < 0 {
			t.Errorf("figure %d is %v", i, n)
		}
	}
}

func FuzzNumber(f *testing.F) {
	for _, seed := range []string{"", "0", " 12\n", "-1", "+1", "1_0", "18446744073709551615", "18446744073709551616"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		if got, ok := unsigned([]byte(text)); ok != (err == nil) || ok && got != want {
			t.Errorf("%q gave %d, %v; want %d, %v", text, got, ok, want, err)
		}
	})
}

func FuzzStatus(f *testing.F) {
	seedFromCaptures(f, "proc/*/status")
	f.Fuzz(func(t *testing.T, text []byte) {
		status := parseStatus(text)
		wantSane(t, record.Known(status.anon+status.shmem), record.Known(status.peak), record.Known(status.file))
	})
}

// Whatever memory.stat says, the estimate lies between its bounds.
func FuzzMemoryStat(f *testing.F) {
	seedFromCaptures(f, "*/memory.stat")
	h := newHost("/proc")
	f.Fuzz(func(t *testing.T, text []byte) {
		var e estimator
		charged := record.Known(50 * mebibyte)
		cutShort := parseMemoryStatV2(text[len(text)/8:])
		for _, stat := range []memoryStat{parseMemoryStatV1(text), parseMemoryStatV2(text), cutShort} {
			wantSane(t, stat.resident(), stat.cache(), stat.kernel, record.Known(faultedBytes(&stat, h)))
			e.add(window{charged: charged, bounded: true}, &stat, h)
			p := e.peak(charged, h)
			if p.MaxRSSLowBytes.Or(0) > p.MaxRSSBytes.Or(0) || p.MaxRSSBytes.Or(0) > p.MaxRSSHighBytes.Or(0) {
				t.Errorf("the peak is %+v", p)
			}
		}
	})
}

func FuzzCPUStat(f *testing.F) {
	seedFromCaptures(f, "unified/cpu.stat", "unified/*.pressure")
	f.Fuzz(func(t *testing.T, text []byte) {
		stat := parseCPUStat(text)
		var usage record.Usage
		splitCPU(&usage, stat.totalUS.Or(0)/2, stat.system, stat.user)
		before := usage
		splitCPU(&usage, stat.totalUS.Or(0), stat.user, stat.system)
		wantSane(t, parseStall(text), before.CPUUserUS, before.CPUSystemUS)
		if usage.CPUUS().Or(-1) != stat.totalUS.Or(0) || usage.CPUUserUS.Or(0) < before.CPUUserUS.Or(0) ||
			usage.CPUSystemUS.Or(0) < before.CPUSystemUS.Or(0) {
			t.Errorf("%+v was split into %+v after %+v", stat, usage, before)
		}
	})
}

func FuzzProcessFiles(f *testing.F) {
	seedFromCaptures(f, "*/cgroup.procs", "proc/*/io", "proc/*/smaps_rollup")
	f.Fuzz(func(t *testing.T, text []byte) {
		io := parseIO(text)
		wantSane(t, io.read, io.written, io.storage, parsePSS(text))
		for _, pid := range appendPids(nil, text, 30) {
			if pid <= 0 || pid == 30 {
				t.Errorf("pid %d would be signalled", pid)
			}
		}
	})
}
