package record

import "testing"

func TestCPULists(t *testing.T) {
	for _, c := range []struct{ a, b, want CPUList }{
		{"", "", ""}, {"", "3", "3"}, {"0-1", "2,4", "0-2,4"}, {"8-15", "0-9", "0-15"}, {"1,3", "1,3", "1,3"},
	} {
		if got := c.a.With(c.b); got != c.want {
			t.Errorf("%q with %q is %q, want %q", c.a, c.b, got, c.want)
		}
	}
	for _, bad := range []CPUList{"3-Jan", "2,1", "5-2", "-1", "0-99999999", "0-9,0-9", ","} {
		if cpus := bad.CPUs(); cpus != nil {
			t.Errorf("%q reads as %v", bad, cpus)
		}
	}
}
