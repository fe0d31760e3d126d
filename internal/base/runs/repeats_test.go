package runs_test

import (
	"testing"

	"github.com/acctd/acctd/internal/base/runs"
)

func TestALaunchRepeatsWhenARankComesAgain(t *testing.T) {
	ranks := []int64{0, 1, 1, 0, 2, 0}
	var repeats runs.Repeats
	var names []string
	for order, rank := range ranks {
		name, _ := repeats.Launch("torch-1", rank, int64(order))
		names = append(names, name)
	}
	for order, number := range []int{0, 0, 2, 2, 2, 5} {
		if names[order] != names[number] || (order == number && order > 0 && names[order] == names[order-1]) {
			t.Fatalf("ranks %v are in the launches %v", ranks, names)
		}
	}
	for order, rank := range ranks { // as after a restart
		if name, changed := repeats.Launch("torch-1", rank, int64(order)); name != names[order] || changed {
			t.Errorf("the second time, start %d is in %s and not %s (changed: %v)", order, name, names[order], changed)
		}
	}
}
