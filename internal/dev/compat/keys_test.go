package compat

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// formats names the type behind each document. The listing holds only the names on the left, so
// the types may be renamed and rearranged.
var formats = map[string]string{
	"config":             "internal/node/config.Config",
	"task":               "record.Task",
	"rank":               "record.Rank",
	"program":            "record.Program",
	"step":               "record.Step",
	"job":                "record.Job",
	"history":            "record.History",
	"poll":               "record.Poll",
	"query":              "record.Query",
	"outlier":            "internal/output/report.findingLine",
	"report":             "internal/output/report.reportLine",
	"sample":             "internal/analysis/selection.Sample",
	"gpu":                "internal/analysis/selection.RankOnGPU",
	"helper/request":     "internal/base/devices/gpu.Request",
	"helper/reply":       "internal/base/devices/gpu.Reply",
	"usage":              "internal/output/overview.usageLine",
	"node":               "internal/analysis/nodes.Node",
	"database/job-nodes": "internal/analysis/usage.Node",
	"socket/usage":       "internal/analysis/usage.Request",
	"socket/usage-row":   "internal/analysis/usage.Row",
	"socket/usage-reply": "internal/analysis/usage.Overview",
	"socket/nodes":       "internal/analysis/nodes.Request",
	"comparison":         "internal/analysis/comparison.Step",
	"status":             "internal/node/wire.Status",
	"journal":            "gather/internal/journal.Entry",
	"journal/label":      "internal/node/launches.stepLabel",
	"note/guest":         "internal/node/launches.joinedNote",
	"slurm/report":       "internal/node/slurm.Report",
	"slurm/watching":     "internal/node/slurm.WatchReply",
	"slurm/poll":         "internal/node/slurm.PollRequest",
	"slurm/poll-row":     "internal/node/slurm.PollRow",
	"socket/request":     "internal/node/wire.Request",
	"socket/reply":       "internal/node/wire.Reply",
	"socket/hello":       "internal/node/wire.Hello",
	"socket/adopt":       "internal/node/wire.Adopt",
	"socket/adopted":     "internal/node/wire.Adopted",
	"socket/exit":        "internal/node/wire.Exit",
	"socket/begin":       "internal/node/wire.Begin",
	"socket/begun":       "gather.StepInfo",
	"socket/enter":       "internal/node/wire.Enter",
	"socket/end":         "internal/node/wire.End",
	"socket/ended":       "gather.Result",
	"socket/live":        "gather.LiveStep",
	"library/task-spec":  "gather.TaskSpec",
	"library/step-spec":  "gather.StepSpec",
	"library/exit":       "gather.Exit",
}

func TestListingOfKeys(t *testing.T) {
	var all []*types.TypeName
	for _, p := range source(t) {
		for _, name := range p.Scope().Names() {
			if o, is := p.Scope().Lookup(name).(*types.TypeName); is {
				all = append(all, o)
			}
		}
	}
	k := keys{reached: map[types.Type]bool{}}
	for format, name := range formats {
		i := slices.IndexFunc(all, func(o *types.TypeName) bool { return nameOf(o) == name })
		if i < 0 {
			t.Fatalf("there is no type %s; correct its name in formats", name)
		}
		if k.tag = "json"; format == "config" {
			k.tag = "toml"
		}
		k.value(format, all[i].Type())
	}
	for _, o := range all {
		if s, is := o.Type().Underlying().(*types.Struct); is && !k.reached[s] && strings.Contains(s.String(), `json:\"`) {
			t.Errorf("%s has JSON keys; add it to formats", nameOf(o))
		}
	}
	Listing(t, "keys.txt", k.lines)
}

// keys lists the path of each key with its kind of value, and the words that it can hold.
type keys struct {
	tag     string
	lines   []string
	reached map[types.Type]bool
}

func (k *keys) value(path string, t types.Type) {
	t = types.Unalias(t)
	if named, is := t.(*types.Named); is {
		_, isStruct := t.Underlying().(*types.Struct)
		if hasMethod(t, "MarshalText") || isStruct && (hasMethod(t, "UnmarshalJSON") || hasMethod(t, "UnmarshalText")) {
			k.lines = append(k.lines, path+" "+named.Obj().Name())
			return
		}
		k.words(path, named)
	}
	switch under := t.Underlying().(type) {
	case *types.Pointer:
		k.value(path, under.Elem())
	case *types.Slice:
		k.value(path+"[]", under.Elem())
	case *types.Map:
		k.value(path+".*", under.Elem())
	case *types.Struct:
		k.fields(path, under)
	default:
		k.lines = append(k.lines, path+" "+under.String())
	}
}

func (k *keys) fields(path string, s *types.Struct) {
	k.reached[s] = true
	for i := range s.NumFields() {
		field := s.Field(i)
		switch name, _, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get(k.tag), ","); {
		case name == "" && field.Embedded():
			k.value(path, field.Type())
		case name != "-" && field.Exported():
			k.value(path+"."+cmp.Or(name, field.Name()), field.Type())
		}
	}
}

// words lists the constants of an internal type. Those of public types are part of the Go API.
func (k *keys) words(path string, t *types.Named) {
	p := t.Obj().Pkg()
	if p == nil || !strings.Contains(p.Path(), "/internal/") {
		return
	}
	for _, name := range p.Scope().Names() {
		if c, is := p.Scope().Lookup(name).(*types.Const); is && c.Type() == t {
			k.lines = append(k.lines, path+" = "+c.Val().ExactString())
		}
	}
}

func hasMethod(t types.Type, name string) bool {
	return types.NewMethodSet(types.NewPointer(t)).Lookup(nil, name) != nil
}
