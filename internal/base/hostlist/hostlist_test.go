package hostlist

import (
	"slices"
	"testing"

	"github.com/acctd/acctd/record"
)

func TestHostLists(t *testing.T) {
	hosts, err := Expand("n[9-11],login, r[1-2]n[01,03],gpu1")
	const want = "gpu1,login,n[9-11],r1n[01,03],r2n[01,03]"
	if got := Fold(hosts); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func FuzzHostList(f *testing.F) {
	f.Add("n[08-10,12],login,r[1-2]n1,n,n9")
	f.Fuzz(func(t *testing.T, list string) {
		hosts, err := Expand(list)
		if err != nil || len(hosts) > 1000 || slices.ContainsFunc(hosts, func(host string) bool {
			return record.CheckID("node", host) != nil || len(host) > 18
		}) {
			return
		}
		folded := Fold(hosts)
		if again, err := Expand(folded); err != nil || !slices.Equal(again, hosts) {
			t.Errorf("%q folds to %q, which expands to %q, %v", hosts, folded, again, err)
		}
	})
}
