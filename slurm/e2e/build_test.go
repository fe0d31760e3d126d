//go:build slurm

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestBuildRefusesWhatItDoesNotKnow(t *testing.T) {
	build := func(want string, args ...string) {
		args = append(args, "-C", filepath.Join(testenv.Root(t), "slurm"), "OUT="+t.TempDir())
		cmd := exec.Command(testenv.NeedProgram(t, "make"), args...)
		if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("make %v: %v\n%s", args, err, output)
		}
	}
	build("install libslurm-dev", "SLURM_PREFIX="+t.TempDir())
	for _, version := range []string{"0x150808", "0x1a0b00"} { // 21.08.8 and 26.11.0
		include := t.TempDir()
		must(t, os.Mkdir(filepath.Join(include, "slurm"), 0o755))
		header := "#include_next <slurm/slurm_version.h>\n#undef SLURM_VERSION_NUMBER\n" +
			"#define SLURM_VERSION_NUMBER " + version + "\n"
		must(t, os.WriteFile(filepath.Join(include, "slurm", "slurm_version.h"), []byte(header), 0o644))
		build("does not know the plugin interface of this Slurm release", "CPPFLAGS=-I"+include)
	}
}
