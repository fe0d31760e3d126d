package compat

import (
	"go/types"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/acctd/acctd/"

var loadSource = sync.OnceValues(func() ([]*packages.Package, error) {
	// With the syntax come the unexported types, which hold the keys of some formats.
	return packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedSyntax}, module+"...")
})

// source returns the module's packages.
func source(t *testing.T) (all []*types.Package) {
	t.Helper()
	loaded, err := loadSource()
	must(t, err)
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			t.Fatal(p.Errors)
		}
		all = append(all, p.Types)
	}
	return all
}

// shortPath returns a package's path without the module's.
func shortPath(p *types.Package) string { return strings.TrimPrefix(p.Path(), module) }

func nameOf(o types.Object) string { return shortPath(o.Pkg()) + "." + o.Name() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
