// Package hostlist reads and writes lists of nodes as Slurm does.
package hostlist

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	digits   = "0123456789"
	maxHosts = 1 << 17
)

// CompareNatural orders text with its numbers by value: 6_2, 6_10, 9, 10.
func CompareNatural(a, b string) int {
	restA, restB := a, b
	for restA != "" && restB != "" {
		tailA, tailB := strings.TrimLeft(restA, digits), strings.TrimLeft(restB, digits)
		if len(tailA) == len(restA) || len(tailB) == len(restB) {
			if restA[0] != restB[0] {
				return cmp.Compare(restA[0], restB[0])
			}
			restA, restB = restA[1:], restB[1:]
			continue
		}
		numberA := strings.TrimLeft(restA[:len(restA)-len(tailA)], "0")
		numberB := strings.TrimLeft(restB[:len(restB)-len(tailB)], "0")
		if order := cmp.Or(cmp.Compare(len(numberA), len(numberB)), cmp.Compare(numberA, numberB)); order != 0 {
			return order
		}
		restA, restB = tailA, tailB
	}
	return cmp.Or(cmp.Compare(len(restA), len(restB)), cmp.Compare(a, b))
}

// Fold writes host names, which it sorts, as Slurm does: login,n[01-03,07].
func Fold(hosts []string) string {
	slices.SortFunc(hosts, CompareNatural)
	var groups []string
	for len(hosts) > 0 {
		prefix := strings.TrimRight(hosts[0], digits)
		var numbers []string
		for _, host := range hosts {
			if host == prefix || strings.TrimRight(host, digits) != prefix {
				break
			}
			numbers = append(numbers, host[len(prefix):])
		}
		if len(numbers) < 2 {
			groups, hosts = append(groups, hosts[0]), hosts[1:]
			continue
		}
		groups, hosts = append(groups, prefix+"["+foldNumbers(numbers)+"]"), hosts[len(numbers):]
	}
	return strings.Join(groups, ",")
}

func foldNumbers(numbers []string) string {
	var ranges []string
	for len(numbers) > 0 {
		text, n := numbers[0], 1
		first, err := strconv.ParseUint(text, 10, 32)
		for err == nil && n < len(numbers) && numbers[n] == padded(first+uint64(n), len(text)) {
			n++
		}
		if n > 1 {
			text += "-" + numbers[n-1]
		}
		ranges, numbers = append(ranges, text), numbers[n:]
	}
	return strings.Join(ranges, ",")
}

func padded(n uint64, width int) string { return fmt.Sprintf("%0*d", width, n) }

// Expand returns the names in a list such as login,rack[1-2]n[01-03,07].
func Expand(list string) ([]string, error) {
	var hosts []string
	stems := []string{""}
	for rest := list + ","; rest != ""; {
		at := strings.IndexAny(rest, ",[")
		for i := range stems {
			stems[i] += strings.TrimSpace(rest[:at])
		}
		if rest[at] == ',' {
			hosts = append(hosts, stems...)
			stems = []string{""}
			rest = rest[at+1:]
			continue
		}
		ranges, after, closed := strings.Cut(rest[at+1:], "]")
		numbers, ok := expandRanges(ranges, (maxHosts-len(hosts))/len(stems))
		if !closed || !ok {
			return nil, fmt.Errorf("%.60q is not a list of at most %d nodes, such as n[01-04],gpu1", list, maxHosts)
		}
		var longer []string
		for _, stem := range stems {
			for _, number := range numbers {
				longer = append(longer, stem+number)
			}
		}
		stems, rest = longer, after
	}
	return slices.DeleteFunc(hosts, func(host string) bool { return host == "" }), nil
}

func expandRanges(ranges string, limit int) (numbers []string, ok bool) {
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 63)
		last, errLast := strconv.ParseUint(to, 10, 63)
		if errFirst != nil || errLast != nil || first > last || int64(last-first) >= int64(limit-len(numbers)) {
			return nil, false
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, padded(n, len(from)))
		}
	}
	return numbers, true
}
