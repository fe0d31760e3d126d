package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/acctd/acctd/internal/node/locate"
)

const (
	gatherPlugin = "jobacct_gather_acctd.so"
	spankPlugin  = "spank_acctd.so"
	// Every Slurm has one of these two plugins. Its version is the one that Slurm demands of acctd's.
	linuxPlugin  = "jobacct_gather_linux.so"
	cgroupPlugin = "jobacct_gather_cgroup.so"
)

// checkSlurm checks that acctd's plugins are installed, if they are selected, and built for the installed Slurm. It
// only reads files, because Slurm's commands wait for the controller, and may themselves refuse to run
// with a plugin that does not match.
func checkSlurm(context.Context, *locate.Locator) []Result {
	conf := loadSlurmConf()
	dirs := conf.pluginDirs()
	selected := conf.jobAcctGatherType == "jobacct_gather/acctd"
	ours := findPlugin(dirs, gatherPlugin)
	if ours == "" && !selected {
		return nil
	}
	if ours == "" {
		return needsInstall("slurm.conf selects jobacct_gather/acctd, but " +
			gatherPlugin + " is not in Slurm's PluginDir")
	}
	stock := cmp.Or(findPlugin(dirs, linuxPlugin), findPlugin(dirs, cgroupPlugin))
	if stock == "" {
		return []Result{{
			Subject: "slurm",
			Detail:  "Slurm's own plugins are not beside " + ours,
			Fix:     "set SLURM_CONF to the cluster's slurm.conf",
		}}
	}
	version, err := commonVersion(stock, ours, findPlugin(dirs, spankPlugin))
	if err != nil {
		return needsInstall(err.Error() + "; until it is rebuilt, sacct has Slurm's own figures")
	}
	result := Result{Subject: "slurm", Detail: fmt.Sprintf("%s matches Slurm %s", ours, version)}
	if !selected {
		result.Detail += "; sacct keeps its own figures, and 'optional spank_acctd.so' in plugstack.conf makes a trial"
	}
	return []Result{result}
}

func needsInstall(detail string) []Result {
	const fix = "run acctd-build-slurm-plugin, or 'make -C slurm install' in acctd's source, with this Slurm's headers"
	return []Result{{Subject: "slurm", Detail: detail, Fix: fix, Broken: true}}
}

// findPlugin returns the path of a plugin in the first directory that has it, or "" if none does.
func findPlugin(dirs []string, name string) string {
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// commonVersion returns the version of Slurm's own plugin, or an error if one of acctd's was built for
// another version. An empty path is a plugin that is not installed.
func commonVersion(stock string, ours ...string) (string, error) {
	want, err := pluginVersion(stock)
	if err != nil {
		return "", fmt.Errorf("%s: %w", stock, err)
	}
	for _, path := range ours {
		if path == "" {
			continue
		}
		built, err := pluginVersion(path)
		if err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		if built != want {
			return "", fmt.Errorf("%s was built for Slurm %s, but this is Slurm %s", path, built, want)
		}
	}
	return want, nil
}
