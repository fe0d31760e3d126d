package schema

import "github.com/acctd/acctd/record"

// A stored sample is a list of numbers, on the node and in the cluster's database alike. Slot 0 holds
// its time in Unix milliseconds, and each further slot the figure that has that [record.Figure.Slot].

// bySlot has the zero Figure at slot 0, and at any slot that no figure uses.
var bySlot = func() []record.Figure {
	slots := make([]record.Figure, 1)
	for _, f := range record.Figures() {
		for len(slots) <= f.Slot {
			slots = append(slots, record.Figure{})
		}
		if f.Slot > 0 {
			slots[f.Slot] = f
		}
	}
	return slots
}()

// SampledFigures returns the figures that samples have, in the order of their slots.
func SampledFigures() []record.Figure {
	var sampled []record.Figure
	for _, f := range bySlot {
		if f.Slot > 0 {
			sampled = append(sampled, f)
		}
	}
	return sampled
}

// Slots returns the length of a stored sample, its time included.
func Slots() int { return len(bySlot) }

// Slot returns one number of a sample. A slot that this build does not know is unknown.
func Slot(s *record.Sample, slot int) record.Int {
	if slot == 0 {
		return s.At.UnixMilli()
	}
	if field := fieldOf(s, slot); field != nil {
		return *field
	}
	return record.Int{}
}

// SetSlot sets one number of a sample. It ignores a slot that this build does not know, which a later
// release may have written.
func SetSlot(s *record.Sample, slot int, value record.Int) {
	if slot == 0 {
		s.At = record.AtUnixMilli(value)
	} else if field := fieldOf(s, slot); field != nil {
		*field = value
	}
}

func fieldOf(s *record.Sample, slot int) *record.Int {
	if slot >= len(bySlot) {
		return nil
	}
	return bySlot[slot].InSample(s)
}
