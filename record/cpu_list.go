package record

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// CPUList names some CPUs of a node as the kernel does, as in "0-3,8". It is empty, and null in JSON, if unknown.
type CPUList string

// maxCPUs is the most that Linux can be built for.
const maxCPUs = 8192

// CPUListOf returns the list of some CPUs, which it sorts.
func CPUListOf(cpus []int) CPUList {
	slices.Sort(cpus)
	var ranges []string
	for len(cpus) > 0 {
		end := 1
		for end < len(cpus) && cpus[end] <= cpus[end-1]+1 {
			end++
		}
		text := strconv.Itoa(cpus[0])
		if cpus[end-1] > cpus[0] {
			text += "-" + strconv.Itoa(cpus[end-1])
		}
		ranges, cpus = append(ranges, text), cpus[end:]
	}
	return CPUList(strings.Join(ranges, ","))
}

// CPUs returns the numbers in the list. There are none if it is unknown, malformed, or does not rise.
func (l CPUList) CPUs() (cpus []int) {
	if l == "" {
		return nil
	}
	for part := range strings.SplitSeq(string(l), ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst != nil || errLast != nil || last < first || last >= maxCPUs || len(cpus) > 0 && first <= cpus[len(cpus)-1] {
			return nil
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// With returns the CPUs that are in either list.
func (l CPUList) With(other CPUList) CPUList {
	if other == "" || other == l {
		return l
	}
	if l == "" {
		return other
	}
	return CPUListOf(append(l.CPUs(), other.CPUs()...))
}

// MarshalJSON writes the list or null.
func (l CPUList) MarshalJSON() ([]byte, error) { return textOrNull(string(l)) }

func textOrNull(text string) ([]byte, error) {
	if text == "" {
		return []byte("null"), nil
	}
	return json.Marshal(text)
}
