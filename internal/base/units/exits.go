package units

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ParseExitList returns the exit codes in a list such as 1-9,18, sorted and without repeats.
func ParseExitList(text string) ([]int, error) {
	var codes []int
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 8)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 8)
		if errFirst != nil || errLast != nil || first > last {
			return nil, fmt.Errorf("%.40q is not an exit code or rising range within 0-255; "+
				"write a list such as 1-9,18", item)
		}
		for code := first; code <= last; code++ {
			codes = append(codes, int(code))
		}
		slices.Sort(codes)
		codes = slices.Compact(codes)
	}
	return codes, nil
}
