package doctor

import (
	"os"
	"path/filepath"
	"strings"
)

// maxIncludeDepth ends a chain of files that include each other.
const maxIncludeDepth = 8

// slurmConf holds the settings of slurm.conf that the check needs.
type slurmConf struct {
	pluginDir         string
	jobAcctGatherType string
}

// loadSlurmConf reads the first slurm.conf that it finds. Without one, all settings are empty.
func loadSlurmConf() slurmConf {
	paths := []string{"/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"}
	if path := os.Getenv("SLURM_CONF"); path != "" {
		paths = []string{path}
	}
	var conf slurmConf
	for _, path := range paths {
		if conf.read(path, 0) {
			break
		}
	}
	return conf
}

// read takes the settings from a file and from those that it includes. It reports whether the file
// could be read.
func (c *slurmConf) read(path string, depth int) bool {
	text, err := os.ReadFile(path)
	if err != nil || depth > maxIncludeDepth {
		return false
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\uFEFF")) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 2 && strings.EqualFold(words[0], "include") {
			included := words[1]
			if !filepath.IsAbs(included) {
				included = filepath.Join(filepath.Dir(path), included)
			}
			c.read(included, depth+1)
		} else if key, value, ok := strings.Cut(line, "="); ok {
			c.set(strings.TrimSpace(key), strings.Trim(value, "\" \t\r\n"))
		}
	}
	return true
}

func (c *slurmConf) set(key, value string) {
	switch strings.ToLower(key) {
	case "plugindir":
		c.pluginDir = value
	case "jobacctgathertype":
		c.jobAcctGatherType = value
	}
}

// pluginDirs returns the directories of PluginDir, or else those in which packages install Slurm's plugins.
func (c *slurmConf) pluginDirs() []string {
	if c.pluginDir != "" {
		return filepath.SplitList(c.pluginDir)
	}
	var dirs []string
	usual := []string{"/usr/lib*/slurm", "/usr/lib/*/slurm-wlm", "/usr/lib/*/slurm", "/usr/local/lib*/slurm"}
	for _, pattern := range usual {
		found, _ := filepath.Glob(pattern)
		dirs = append(dirs, found...)
	}
	return dirs
}
