package main

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	gatherPlugin = "jobacct_gather_acctd.so"
	spankPlugin  = "spank_acctd.so"
	// Every Slurm has this plugin. Its version is the one that Slurm demands of ours.
	stockPlugin = "jobacct_gather_linux.so"

	installPlugins = "run 'make -C slurm install' in acctd's source, against this Slurm's headers"
)

// diagnoseSlurm reads files only, since Slurm's commands wait for the controller and may
// themselves refuse to run with a plugin that does not match.
func diagnoseSlurm(context.Context, *globals) []diagnosis {
	paths := []string{"/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"}
	if path := os.Getenv("SLURM_CONF"); path != "" {
		paths = []string{path}
	}
	conf := map[string]string{}
	for _, path := range paths {
		if readSlurmConf(path, conf, 0) {
			break
		}
	}
	dirs := filepath.SplitList(conf["plugindir"])
	if len(dirs) == 0 {
		for _, pattern := range []string{"/usr/lib*/slurm", "/usr/lib/*/slurm-wlm", "/usr/lib/*/slurm", "/usr/local/lib*/slurm"} {
			found, _ := filepath.Glob(pattern)
			dirs = append(dirs, found...)
		}
	}
	return diagnosePlugins(dirs, conf["jobacctgathertype"] == "jobacct_gather/acctd")
}

// readSlurmConf adds a file's settings to conf, by their keys in lower case.
func readSlurmConf(path string, conf map[string]string, depth int) bool {
	const maxDepth = 8
	text, err := os.ReadFile(path)
	if err != nil || depth > maxDepth {
		return false
	}
	for line := range strings.Lines(string(bytes.TrimPrefix(text, []byte("\uFEFF")))) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) == 2 && strings.EqualFold(words[0], "include") {
			if !filepath.IsAbs(words[1]) {
				words[1] = filepath.Join(filepath.Dir(path), words[1])
			}
			readSlurmConf(words[1], conf, depth+1)
		} else if key, value, ok := strings.Cut(line, "="); ok {
			conf[strings.ToLower(strings.TrimSpace(key))] = strings.Trim(value, "\" \t\r\n")
		}
	}
	return true
}

func diagnosePlugins(dirs []string, selected bool) []diagnosis {
	find := func(name string) string {
		at := slices.IndexFunc(dirs, func(dir string) bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err == nil
		})
		if at < 0 {
			return ""
		}
		return filepath.Join(dirs[at], name)
	}
	broken := func(format string, args ...any) []diagnosis {
		return []diagnosis{{subject: "slurm", detail: fmt.Sprintf(format, args...), fix: installPlugins, broken: true}}
	}
	ours, spank, stock := find(gatherPlugin), find(spankPlugin), cmp.Or(find(stockPlugin), find("jobacct_gather_cgroup.so"))
	switch {
	case ours == "" && !selected:
		return nil
	case ours == "":
		return broken("slurm.conf selects jobacct_gather/acctd, but %s is not in Slurm's PluginDir", gatherPlugin)
	case stock == "":
		return []diagnosis{{subject: "slurm", detail: "Slurm's own plugins are not beside " + ours, fix: "set SLURM_CONF to the cluster's slurm.conf"}}
	}
	want, err := pluginVersion(stock)
	if err != nil {
		return broken("%s: %v", stock, err)
	}
	for _, path := range []string{ours, cmp.Or(spank, ours)} {
		if built, err := pluginVersion(path); err != nil {
			return broken("%s: %v", path, err)
		} else if built != want {
			return broken("%s was built for Slurm %s, but this is Slurm %s", path, built, want)
		}
	}
	found := diagnosis{subject: "slurm", detail: fmt.Sprintf("%s matches Slurm %s", ours, want)}
	if !selected {
		found.fix = "set JobAcctGatherType=jobacct_gather/acctd in slurm.conf"
	}
	return []diagnosis{found}
}

// pluginVersion returns the version of Slurm that a plugin was built for.
func pluginVersion(path string) (string, error) {
	file, err := elf.Open(path)
	if err != nil {
		return "", fmt.Errorf("not a shared object: %w", err)
	}
	defer file.Close()
	symbols, _ := file.DynamicSymbols()
	for _, symbol := range symbols {
		if symbol.Name != "plugin_version" || int(symbol.Section) >= len(file.Sections) {
			continue
		}
		section, value := file.Sections[symbol.Section], make([]byte, 4)
		if section.ReaderAt == nil {
			break
		}
		if _, err := section.ReadAt(value, int64(symbol.Value-section.Addr)); err == nil {
			version := file.ByteOrder.Uint32(value)
			return fmt.Sprintf("%02d.%02d.%d", version>>16, version>>8&0xff, version&0xff), nil
		}
	}
	return "", errors.New("not a plugin of Slurm: it has no plugin_version")
}
