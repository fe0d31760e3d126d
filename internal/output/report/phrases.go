package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/output/listing"
)

// countText writes a number of things, such as "1 rank" or "10,000 ranks".
func countText(n int, thing string) string { return english.Plural(n, thing, "") }

// joinWords puts spaces between those of the parts that are not empty.
func joinWords(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

const maxNameColumns = 60

// nameText makes a name that a user chose safe and short enough to show.
func nameText(name string) string { return listing.Cut(listing.Text(name), maxNameColumns) }

// rankList writes rising rank numbers as ranges, such as "0-3, 8", and cuts a long list short.
func rankList(ranks []int64) string {
	const maxRanges = 4
	var parts []string
	for len(ranks) > 0 && len(parts) < maxRanges {
		end := 1
		for end < len(ranks) && ranks[end] <= ranks[end-1]+1 {
			end++
		}
		part := strconv.FormatInt(ranks[0], 10)
		if ranks[end-1] > ranks[0] {
			part += "-" + strconv.FormatInt(ranks[end-1], 10)
		}
		parts = append(parts, part)
		ranks = ranks[end:]
	}
	if len(ranks) > 0 {
		parts = append(parts, "...")
	}
	return strings.Join(parts, ", ")
}

// ratioText writes a ratio with the digits that matter.
func ratioText(ratio float64) string {
	switch {
	case ratio >= 9.95:
		return strconv.FormatFloat(ratio, 'f', 0, 64)
	case ratio >= 1.45:
		return strconv.FormatFloat(ratio, 'f', 1, 64)
	default:
		return strconv.FormatFloat(ratio, 'f', 2, 64)
	}
}

// offsetText writes a time from the start of a step, with tenths of a second in the first minute.
func offsetText(ms int64) string {
	if ms < 60_000 {
		return fmt.Sprintf("%s.%d", units.Clock(ms/1000), ms%1000/100)
	}
	return units.Clock(ms / 1000)
}

// rateText writes a rate of growth in the shortest unit of time that makes it 1 MiB or more.
func rateText(bytesPerMS float64) string {
	switch perSecond := bytesPerMS * 1000; {
	case perSecond >= float64(units.MiB):
		return units.Size(int64(perSecond)) + " a second"
	case 60*perSecond >= float64(units.MiB):
		return units.Size(int64(60*perSecond)) + " a minute"
	default:
		return units.Size(int64(3600*perSecond)) + " an hour"
	}
}

// capitalised takes one of our own words.
func capitalised(word string) string { return strings.ToUpper(word[:1]) + word[1:] }
