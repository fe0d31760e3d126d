package compat

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
	"testing"
)

func TestListingOfGoAPI(t *testing.T) {
	a := api{seen: map[types.Object]bool{}}
	for _, p := range source(t) {
		if p.Name() == "main" || strings.Contains(p.Path()+"/", "/internal/") {
			continue
		}
		for _, name := range p.Scope().Names() {
			if o := p.Scope().Lookup(name); o.Exported() {
				a.object(o)
			}
		}
	}
	Listing(t, "api.txt", a.lines)
}

// api lists what other modules can use, so that a compatible change only adds lines.
type api struct {
	lines []string
	seen  map[types.Object]bool
}

func (a *api) add(format string, args ...any) {
	a.lines = append(a.lines, fmt.Sprintf(format, args...))
}

func (a *api) object(o types.Object) {
	if a.seen[o] {
		return
	}
	a.seen[o] = true
	switch o := o.(type) {
	case *types.Const:
		a.add("%s const %s = %s", nameOf(o), a.text(o.Type()), o.Val().ExactString())
	case *types.Var:
		a.add("%s var %s", nameOf(o), a.text(o.Type()))
	case *types.Func:
		a.add("%s %s", nameOf(o), a.text(o.Type()))
	case *types.TypeName:
		if o.IsAlias() {
			a.add("%s type = %s", nameOf(o), a.text(types.Unalias(o.Type())))
		} else {
			a.namedType(nameOf(o), o.Type())
		}
	}
}

func (a *api) namedType(name string, t types.Type) {
	ofValue := types.NewMethodSet(t)
	switch under := t.Underlying().(type) {
	case *types.Interface: // on one line, since another method would break those who implement it
		var methods []string
		for m := range under.Methods() {
			methods = append(methods, m.Name()+strings.TrimPrefix(a.text(m.Type()), "func"))
		}
		a.add("%s type interface { %s }", name, strings.Join(methods, "; "))
		return
	case *types.Struct:
		a.add("%s type struct", name)
		a.fields(name, under)
		hides := slices.ContainsFunc(slices.Collect(under.Fields()), func(f *types.Var) bool { return !f.Exported() })
		if isHandle := hides && ofValue.Len() == 0; types.Comparable(t) && !isHandle {
			a.add("%s is comparable", name)
		}
	default:
		a.add("%s type %s", name, a.text(under))
	}
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if m := m.Obj(); m.Exported() {
			receiver := "pointer method"
			if ofValue.Lookup(m.Pkg(), m.Name()) != nil {
				receiver = "method"
			}
			a.add("%s.%s %s %s", name, m.Name(), receiver, a.text(m.Type()))
		}
	}
}

func (a *api) fields(name string, s *types.Struct) {
	for field := range s.Fields() {
		switch {
		case field.Exported() && field.Embedded():
			a.add("%s.%s embedded %s", name, field.Name(), a.text(field.Type()))
		case field.Exported():
			a.add("%s.%s field %s", name, field.Name(), a.text(field.Type()))
		case field.Embedded():
			if inner, is := element(field.Type()).Underlying().(*types.Struct); is {
				a.fields(name, inner)
			}
		}
	}
}

// text spells a type without the names of parameters. The types of ours that it mentions are listed
// too, since even an internal one can be used through a public field or result.
func (a *api) text(t types.Type) string {
	signature, is := t.(*types.Signature)
	if !is {
		a.follow(t)
		return types.TypeString(t, shortPath)
	}
	list := func(tuple *types.Tuple, variadic bool) string {
		var parts []string
		for v := range tuple.Variables() {
			parts = append(parts, a.text(v.Type()))
		}
		if variadic {
			parts[len(parts)-1] = "..." + strings.TrimPrefix(parts[len(parts)-1], "[]")
		}
		return "(" + strings.Join(parts, ", ") + ")"
	}
	text := "func"
	for parameter := range signature.TypeParams().TypeParams() {
		text += "[" + a.text(parameter.Constraint()) + "]"
	}
	return strings.TrimSuffix(text+list(signature.Params(), signature.Variadic())+" "+list(signature.Results(), false), " ()")
}

func (a *api) follow(t types.Type) {
	named, is := element(t).(*types.Named)
	if !is {
		return
	}
	for argument := range named.TypeArgs().Types() {
		a.follow(argument)
	}
	if p := named.Obj().Pkg(); p != nil && strings.HasPrefix(p.Path(), module) {
		a.object(named.Obj())
	}
}

// element returns what is behind any pointers, slices, maps and channels.
func element(t types.Type) types.Type {
	if container, is := types.Unalias(t).(interface{ Elem() types.Type }); is {
		return element(container.Elem())
	}
	return types.Unalias(t)
}
