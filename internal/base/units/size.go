// Package units reads, checks and writes sizes, spans of time and exit lists as people type and read them.
package units

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// Binary multiples of a byte.
const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
)

const sizePrefixes = "KMGTP"

var sizePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?(?:([KMGTP])(?:I?B)?|(B))?$`)
})

// ParseSize returns the bytes in a size such as 512M, 1.5G or 4GiB. As in Slurm, units are powers
// of 1024 and a bare number is MiB.
func ParseSize(text string) (int64, error) {
	match := sizePattern().FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%.40q is not a size; write a number and K, M, G or T, such as 512M", text)
	}
	unit := MiB
	if match[2] != "" {
		unit = KiB << (10 * strings.Index(sizePrefixes, match[2]))
	} else if match[3] != "" {
		unit = 1
	}
	number, err := strconv.ParseFloat(match[1], 64)
	if err != nil || number*float64(unit) >= 1<<62 {
		return 0, fmt.Errorf("size %.40q is too large", text)
	}
	return int64(math.Ceil(number * float64(unit))), nil
}

// Size writes bytes for people, such as "390 MiB" or "1.2 GiB".
func Size(bytes int64) string {
	if bytes < KiB {
		return fmt.Sprintf("%d B", bytes)
	}
	value, prefix := float64(bytes)/1024, 0
	for ; value >= 1023.5 && prefix < len(sizePrefixes)-1; prefix++ {
		value /= 1024
	}
	if value < 99.95 {
		return fmt.Sprintf("%.1f %ciB", value, sizePrefixes[prefix])
	}
	return fmt.Sprintf("%.0f %ciB", value, sizePrefixes[prefix])
}
