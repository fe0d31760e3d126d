package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func TestCheckComparesSlurmVersions(t *testing.T) {
	cc := testenv.NeedProgram(t, "cc")
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	built := map[string]string{"junk": "not an object"}
	for name, number := range map[string]int{"22.05.8": 0x160508, "22.05.9": 0x160509} {
		path := filepath.Join(t.TempDir(), "plugin.so")
		cmd := exec.Command(cc, "-shared", "-xc", "-", "-o", path)
		cmd.Stdin = strings.NewReader(fmt.Sprintf("const unsigned plugin_version = %d;", number))
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		object, _ := os.ReadFile(path)
		built[name] = string(object)
	}
	const selected = "\uFEFFjobacctgathertype = jobacct_gather/acctd # ours\r\n"
	for _, c := range []struct {
		gather, spank, conf, want string
		broken                    bool
	}{
		{"22.05.9", "22.05.9", selected, "matches Slurm 22.05.9", false},
		{"22.05.9", "", "#" + selected, "makes a trial", false},
		{"22.05.8", "", selected,
			"jobacct_gather_acctd.so was built for Slurm 22.05.8, but this is Slurm 22.05.9", true},
		{"22.05.9", "22.05.8", selected, "spank_acctd.so was built for Slurm 22.05.8", true},
		{"junk", "", selected, "not a shared object", true},
		{"", "", selected, "is not in Slurm's PluginDir", true},
		{"", "", "", "[]", false},
	} {
		ours, stock := t.TempDir(), t.TempDir()
		write(filepath.Join(stock, linuxPlugin), built["22.05.9"])
		for name, version := range map[string]string{gatherPlugin: c.gather, spankPlugin: c.spank} {
			if version != "" {
				write(filepath.Join(ours, name), built[version])
			}
		}
		write(filepath.Join(ours, "more.conf"), c.conf)
		write(filepath.Join(ours, "slurm.conf"), fmt.Sprintf("PluginDir=%s:%s\r\nInclude more.conf\r\n", ours, stock))
		t.Setenv("SLURM_CONF", filepath.Join(ours, "slurm.conf"))
		found := checkSlurm(t.Context(), nil)
		if !strings.Contains(fmt.Sprint(found), c.want) || len(found) > 0 && found[0].Broken != c.broken {
			t.Errorf("%+v: got %+v", c, found)
		}
	}
}
