package sacct

import (
	"fmt"
	"math"
	"strings"

	"github.com/acctd/acctd/internal/base/units"
)

// prefixes are indexed by the power of 1024.
const (
	prefixes = " KMGTP"
	mega     = 2
)

// scale is the choice made with --units and --noconvert.
type scale struct {
	fixed     int // a power of 1024, or 0 for none
	noConvert bool
}

func parseScale(unit string, noConvert bool) (scale, error) {
	if unit == "" {
		return scale{noConvert: noConvert}, nil
	}
	power := strings.Index(prefixes, strings.ToUpper(unit[:1]))
	if power < 1 {
		return scale{}, fmt.Errorf("--units %.20q is not one of K, M, G, T and P", unit)
	}
	return scale{fixed: power}, nil
}

// convert writes an amount that is in units of 1024^power. Without --units, sacct moves to a larger
// unit only while that gives a whole or half number: 65636K stays, and 1536M becomes 1.50G.
func (s scale) convert(amount float64, power int) string {
	switch {
	case amount == 0:
		return "0"
	case s.fixed > 0:
		amount, power = math.Ldexp(amount, 10*(power-s.fixed)), s.fixed
	case !s.noConvert:
		for ; amount >= 1024 && uint64(amount)%512 == 0 && power < len(prefixes)-1; power++ {
			amount /= 1024
		}
	}
	prefix := strings.TrimSpace(prefixes[power : power+1])
	if amount == math.Trunc(amount) {
		return fmt.Sprintf("%.0f%s", amount, prefix)
	}
	return fmt.Sprintf("%.2f%s", amount, prefix)
}

// request writes memory that was asked for, which Slurm keeps in MiB.
func (s scale) request(bytes int64) string {
	return s.convert(float64(bytes)/float64(units.MiB), mega)
}

// disk writes bytes read or written. Up to 1 MiB, sacct ignores --units.
func (s scale) disk(bytes int64) string {
	if bytes > 0 && bytes <= units.MiB {
		return fmt.Sprintf("%.2fM", float64(bytes)/float64(units.MiB))
	}
	return s.request(bytes)
}

// cpuClock writes microseconds as TotalCPU does: with milliseconds, if there are any, below an hour.
func cpuClock(us int64) string {
	seconds, ms := us/1e6, us/1e3%1e3
	if seconds >= 3600 || ms == 0 {
		return units.Clock(seconds)
	}
	return fmt.Sprintf("%02d:%02d.%03d", seconds/60, seconds%60, ms)
}
