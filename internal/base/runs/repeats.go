package runs

import (
	"slices"

	"github.com/acctd/acctd/record"
)

// Limits on what [Repeats] remembers.
const (
	maxRepeatedNames = 16
	maxBeginnings    = 256
	maxRankRanges    = 1000
)

// Repeats numbers the launches inside one task that have the same name. It holds the names that were last used,
// newest first. Its JSON keys are part of the format of journals.
type Repeats []Repeated

// Repeated is the launches of one name.
type Repeated struct {
	Name   string  `json:"name"`
	Number int     `json:"number"` // of the latest
	Ranks  Ranks   `json:"ranks"`  // which that has had
	Last   int64   `json:"last"`   // the order of the last of them
	Began  []int64 `json:"began"`  // the order of the first rank of each of the latest launches, but for number 1
}

// Launch returns the name of the launch that a rank belongs to, and whether that has changed r. Ranks come in rising
// order. One that came before, as after a restart, gets the same answer again.
func (r *Repeats) Launch(name string, rank, order int64) (launch string, changed bool) {
	at := slices.IndexFunc(*r, func(known Repeated) bool { return known.Name == name })
	launches := Repeated{Name: name, Number: 1, Last: -1}
	if at >= 0 {
		launches = (*r)[at]
	}
	if order <= launches.Last {
		begunBy, _ := slices.BinarySearch(launches.Began, order+1)
		return withNumber(name, launches.Number-(len(launches.Began)-begunBy)), false
	}
	if launches.Ranks.Has(record.Known(rank)) {
		launches.Number++
		launches.Ranks = nil
		launches.Began = append(launches.Began[max(len(launches.Began)+1-maxBeginnings, 0):], order)
	}
	launches.Ranks.Add(record.Known(rank))
	launches.Ranks.Coarsen(maxRankRanges)
	launches.Last = order
	if at >= 0 {
		*r = slices.Delete(*r, at, at+1)
	}
	*r = slices.Insert((*r)[:min(len(*r), maxRepeatedNames-1)], 0, launches)
	return withNumber(name, launches.Number), true
}
