package sampler

// Processes often map the same files, and a page that many map is in memory once. Only a walk through their page
// tables could tell which pages those are, and that would hold up their page faults. So this goes by the names.

import (
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// fileKey names a mapped part of a file. All code of a process is under the key of its program.
type fileKey struct {
	device, inode uint64
	offset        int64
}

// mappedPart is how much of a file some processes have in memory.
type mappedPart struct {
	key   fileKey
	bytes int64 // the sum over those processes
	most  int64 // together they cannot have more
}

// fileUnion adds up the files of many processes. Each may read another part of a data file, so they have up to the
// whole mapping. Processes of one program run the same code, so they have as much of that as the one with the most.
type fileUnion struct {
	parts map[fileKey]mappedPart
	bytes int64
}

// change adds parts if sign is 1, and takes them out again if it is -1.
func (u *fileUnion) change(parts []mappedPart, sign int64) {
	for _, part := range parts {
		all := u.parts[part.key]
		u.bytes -= min(all.bytes, all.most)
		all.bytes += sign * part.bytes
		all.most = max(all.most, part.most)
		u.bytes += min(all.bytes, all.most)
		switch {
		case all.bytes == 0:
			delete(u.parts, part.key)
		case u.parts == nil:
			u.parts = map[fileKey]mappedPart{part.key: all}
		default:
			u.parts[part.key] = all
		}
	}
}

const (
	// A process with less in files than this is taken to have only the system's libraries.
	leastLookedAtBytes = 4 << 20
	leastDataBytes     = 1 << 20 // smaller mappings count as code
	maxDataMappings    = 256     // of one process; the last stands for all further ones
)

// processFiles is what one process had mapped when that was last read.
type processFiles struct {
	program      fileKey
	data         []mappedPart // only their keys and sizes
	dataBytes    int64
	residentThen int64
}

// refresh reads the mappings again if the process has come to hold much more or less of its files.
func (f *processFiles) refresh(h *host, pid int, resident int64) {
	if resident < leastLookedAtBytes {
		*f = processFiles{}
		return
	}
	if abs(resident-f.residentThen) <= f.residentThen/4 {
		return
	}
	if proc, err := h.proc(pid); err == nil {
		mappings, _ := proc.ProcMaps() // a process that is closed to us counts as code
		*f = filesOf(mappings)
		f.residentThen = resident
	}
}

func filesOf(mappings []*procfs.ProcMap) (f processFiles) {
	code := map[fileKey]bool{}
	for _, m := range mappings {
		if key := (fileKey{device: m.Dev, inode: m.Inode}); m.Perms.Execute && m.Inode != 0 {
			if len(code) == 0 {
				f.program = key
			}
			code[key] = true
		}
	}
	for _, m := range mappings {
		size := int64(m.EndAddr - m.StartAddr)
		if m.Inode == 0 || size < leastDataBytes || code[fileKey{device: m.Dev, inode: m.Inode}] || !mayBeData(m.Pathname) {
			continue
		}
		if len(f.data) < maxDataMappings {
			f.data = append(f.data, mappedPart{key: fileKey{m.Dev, m.Inode, m.Offset}})
		}
		f.data[len(f.data)-1].most += size
		f.dataBytes += size
	}
	return f
}

// mayBeData is false for devices, for shared memory, and for the system's files such as locales, of which all
// processes read the same part.
func mayBeData(path string) bool {
	others := []string{"/dev/", "/memfd:", "/SYSV", "/anon_hugepage", "anon_inode:", "/usr/lib"}
	return !slices.ContainsFunc(others, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// appendParts divides what the process holds among its files. Data comes first, since less of that counts as shared.
func (f *processFiles) appendParts(parts []mappedPart, resident int64) []mappedPart {
	share := float64(min(resident, f.dataBytes)) / float64(max(f.dataBytes, 1))
	for _, part := range f.data {
		part.bytes = int64(share * float64(part.most))
		resident -= part.bytes
		parts = append(parts, part)
	}
	return append(parts, mappedPart{f.program, resident, resident})
}
