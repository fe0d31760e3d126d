package waits

import (
	"encoding/binary"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/prometheus/procfs"
)

// owner says whose code lies at an address.
type owner uint8

const (
	nobody  owner = iota // there is no code
	program              // or any library that is not listed below
	mpi
	openMP
	caller // a library that works for whoever called it
)

// The beginnings of the libraries' file names.
var (
	// A process has MPI if it has one of these. A launcher such as mpirun has only those of the next list.
	mpiLibraries = []string{"libmpi.", "libmpi_", "libmpi-", "libmpich", "libmpifort", "libmpicxx"}
	mpiParts     = []string{
		"libopen-pal", "libopen-rte", "mca_", "libmca_", "libpmi", "libucp", "libucs", "libuct", "libucm", "libucc",
		"libfabric", "libmlx-fi", "libshm-fi", "libtcp-fi", "librxm-fi", "libverbs-", "libpsm", "libhcoll", "libsharp_coll", "libcxi",
	}
	openMPLibraries = []string{"libgomp", "libomp.", "libomp-", "libiomp5", "libnvomp", "libcraymp"}
	callerLibraries = []string{
		"libc.so", "libc-2.", "libpthread", "librt.", "librt-", "libdl.", "libdl-", "ld-linux", "ld-2.", "ld-musl", "ld64.",
		"[vdso]", "libevent", "libhwloc", "libnuma", "libibverbs", "libmlx", "librdmacm", "libefa", "libxpmem",
	}
)

func beginsWithAny(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func ownerOf(file string) owner {
	switch {
	case beginsWithAny(file, mpiLibraries), beginsWithAny(file, mpiParts):
		return mpi
	case beginsWithAny(file, openMPLibraries):
		return openMP
	case beginsWithAny(file, callerLibraries):
		return caller
	}
	return program
}

// code is the executable mappings of a process.
type code struct {
	regions           []region // in order of address
	hasMPI, hasOpenMP bool
}

type region struct {
	start, end uint64
	owner      owner
}

func codeOf(mappings []*procfs.ProcMap) (c code) {
	for _, mapping := range mappings {
		if !mapping.Perms.Execute {
			continue
		}
		file := path.Base(mapping.Pathname)
		c.regions = append(c.regions, region{uint64(mapping.StartAddr), uint64(mapping.EndAddr), ownerOf(file)})
		c.hasMPI = c.hasMPI || beginsWithAny(file, mpiLibraries)
		c.hasOpenMP = c.hasOpenMP || beginsWithAny(file, openMPLibraries)
	}
	for i := range c.regions {
		if c.regions[i].owner == mpi && !c.hasMPI { // others use libraries such as libfabric too
			c.regions[i].owner = program
		}
	}
	return c
}

func (c *code) at(address uint64) owner {
	i := sort.Search(len(c.regions), func(i int) bool { return c.regions[i].end > address })
	if i == len(c.regions) || address < c.regions[i].start {
		return nobody
	}
	return c.regions[i].owner
}

// workingFor returns for whom a thread was working, given its instruction pointer and the top of its stack.
// In a library such as libc, the first word on the stack that points into any other code is taken for the
// return address. That needs no frame pointers.
func (c *code) workingFor(pointer uint64, stack []byte) owner {
	if found := c.at(pointer); found != caller {
		return found
	}
	for ; len(stack) >= 8; stack = stack[8:] {
		if found := c.at(binary.NativeEndian.Uint64(stack)); found != nobody && found != caller {
			return found
		}
	}
	return program
}
