package record

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestEachRowOfTheTableIsWhole(t *testing.T) {
	suffixes := map[Unit]string{UnitBytes: "_bytes", UnitMicroseconds: "_us", UnitJoules: "_joules", UnitCount: ""}
	keys, slots := map[string]bool{}, map[int]string{}
	for _, f := range Figures() {
		inUsage, inSample := f.InUsage(new(Usage)) != nil, f.InSample(new(Sample)) != nil
		suffix, knownUnit := suffixes[f.Unit]
		switch {
		case keys[f.Key]:
			t.Errorf("%s has two rows", f.Key)
		case !inUsage && !inSample:
			t.Errorf("%s needs an Int with that JSON key in Usage, in Sample or in both", f.Key)
		case inSample != (f.Slot > 0):
			t.Errorf("%s needs both a field in Sample and a Slot, or neither", f.Key)
		case inSample && slots[f.Slot] != "":
			t.Errorf("%s has the slot of %s; take the next one that was never used", f.Key, slots[f.Slot])
		case !slices.Contains([]Kind{KindCounter, KindPeak, KindGauge}, f.Kind):
			t.Errorf("%s needs a Kind", f.Key)
		case inUsage == (f.Kind == KindGauge):
			t.Errorf("%s: Usage has every counter and peak, and no gauge", f.Key)
		case !knownUnit || !strings.HasSuffix(f.Key, suffix):
			t.Errorf("%s needs a Unit, and a key that ends in it", f.Key)
		case f.Since < 1 || !strings.HasSuffix(f.Help, "."):
			t.Errorf("%s needs Since, and a sentence in Help", f.Key)
		}
		keys[f.Key], slots[f.Slot] = true, f.Key
	}
	bounds := []string{"max_rss_low_bytes", "max_rss_high_bytes"}
	for _, field := range slices.Concat(reflect.VisibleFields(reflect.TypeFor[Usage]()), reflect.VisibleFields(reflect.TypeFor[Sample]())) {
		key := field.Tag.Get("json")
		if field.Type == reflect.TypeFor[Int]() && !keys[key] && !slices.Contains(bounds, key) {
			t.Errorf("the field %s has no row in figures", field.Name)
		}
	}
}

func TestFigureIsTheFieldThatHasItsKey(t *testing.T) {
	for _, f := range Figures() {
		var usage Usage
		var sample Sample
		for value, field := range map[any]*Int{&usage: f.InUsage(&usage), &sample: f.InSample(&sample)} {
			if field == nil {
				continue
			}
			*field = Known(12345)
			text, err := json.Marshal(value)
			if err != nil || !strings.Contains(string(text), fmt.Sprintf("%q:12345", f.Key)) {
				t.Errorf("%s went astray: %s, %v", f.Key, text, err)
			}
		}
	}
}

func TestFieldsAreReachedWithoutAllocating(t *testing.T) {
	all := Figures()
	allocations := testing.AllocsPerRun(10, func() {
		var usage Usage
		for i := range all {
			if field := all[i].InUsage(&usage); field != nil {
				*field = Known(1)
			}
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestRowDecidesTheSum(t *testing.T) {
	// The first two tasks overlap, and the third comes after them.
	tasks := func(values ...Int) []part {
		return []part{
			{Outcome: Outcome{Start: at(0), End: at(10)}, Usage: Usage{ReadBytes: values[0]}},
			{Outcome: Outcome{Start: at(5), End: at(15)}, Usage: Usage{ReadBytes: values[1]}},
			{Outcome: Outcome{Start: at(20), End: at(30)}, Usage: Usage{ReadBytes: values[2]}},
		}
	}
	for name, c := range map[string]struct {
		row   Figure
		tasks []part
		want  Int
	}{
		"counter":                   {Figure{Kind: KindCounter}, tasks(Known(3), Known(4), Known(5)), Known(12)},
		"counter, one unknown":      {Figure{Kind: KindCounter}, tasks(Known(3), Int{}, Known(5)), Int{}},
		"optional, one lacks it":    {Figure{Kind: KindCounter, Optional: true}, tasks(Int{}, Known(4), Known(5)), Known(9)},
		"optional, all lack it":     {Figure{Kind: KindCounter, Optional: true}, tasks(Int{}, Int{}, Int{}), Int{}},
		"peak":                      {Figure{Kind: KindPeak}, tasks(Known(3), Known(4), Known(5)), Known(7)},
		"optional peak, one lacks":  {Figure{Kind: KindPeak, Optional: true}, tasks(Known(6), Int{}, Known(5)), Known(6)},
		"the node's, not each rank": {Figure{Kind: KindCounter, Scope: ScopeNode}, tasks(Known(3), Known(4), Int{}), Known(4)},
	} {
		c.row.Key = "read_bytes"
		if _, sum := sumTasks(withFields([]Figure{c.row}), c.tasks); sum.ReadBytes != c.want {
			t.Errorf("%s: got %q, want %q", name, sum.ReadBytes, c.want)
		}
	}
}

func TestOrderedOnlyRaises(t *testing.T) {
	for _, c := range [][2]Peak{
		{{Known(5), Known(7), Known(6), Estimate}, {Known(7), Known(7), Known(7), Estimate}},
		{{Known(5), Known(1), Int{}, Procfs}, {Known(5), Known(1), Int{}, Procfs}},
		{{Known(5), Int{}, Known(9), Estimate}, {Known(5), Int{}, Known(9), Estimate}},
		{},
	} {
		if got := c[0].Ordered(); got != c[1] {
			t.Errorf("%v became %v, want %v", c[0], got, c[1])
		}
	}
}

func TestPeakWithoutASourceIsAnEstimate(t *testing.T) {
	if !(Peak{MaxRSSBytes: Known(1)}).IsEstimate() || exact(1).IsEstimate() || (Peak{}).IsEstimate() {
		t.Error("only a known peak that is not exact is an estimate")
	}
}
