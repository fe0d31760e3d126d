package jobview

import (
	"context"
	"slices"
	"strings"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// PeakProgram is the program that held the most when a job's memory was at its highest.
type PeakProgram struct {
	Name  string
	Bytes int64 // an estimate of what all its runs held then
}

// ProgramPeak is the MaxRSS of the largest run of a program.
type ProgramPeak struct {
	Name  string
	Bytes int64
}

func (a *Attempt) addProgram(program *record.Program) {
	at, listed := slices.BinarySearchFunc(a.Programs, program.Name, func(p ProgramPeak, name string) int {
		return strings.Compare(p.Name, name)
	})
	if !listed {
		a.Programs = slices.Insert(a.Programs, at, ProgramPeak{Name: program.Name})
	}
	a.Programs[at].Bytes = max(a.Programs[at].Bytes, program.MaxRSSBytes.Or(0))
}

// readPeakPrograms lists each attempt's programs. It looks for each attempt's program in the fullest step of its fullest node. If that has several
// tasks, each counts as it was at its own peak.
func (l lastAttempts) readPeakPrograms(ctx context.Context, query record.Query) error {
	type programKey struct {
		record.StepKey
		name string
	}
	fullest := map[record.StepKey]*record.Step{}
	for _, attempt := range l.byKey {
		if row := attempt.fullestRow(); row != nil {
			fullest[row.StepKey] = row
		}
	}
	held := map[programKey]int64{}
	for program, err := range store.Programs(ctx, l.reader, query) {
		if err != nil {
			return err
		}
		if attempt := l.byKey[program.JobKey]; attempt != nil {
			attempt.addProgram(&program)
		}
		row := fullest[program.StepKey]
		if row == nil || !program.AtPeakBytes.Known() {
			continue
		}
		key := programKey{program.StepKey, program.Name}
		held[key] += program.AtPeakBytes.Or(0)
		attempt, bytes := l.byKey[program.JobKey], min(held[key], row.MaxRSSBytes.Or(0))
		if attempt.PeakProgram == nil || bytes > attempt.PeakProgram.Bytes {
			attempt.PeakProgram = &PeakProgram{program.Name, bytes}
		}
	}
	return nil
}

// fullestRow returns the row with the highest peak on the fullest node, or nil if no peak is known.
func (a *Attempt) fullestRow() (fullest *record.Step) {
	node := FullestNode(a.Nodes)
	if node == nil {
		return nil
	}
	for i := range a.Rows {
		row := &a.Rows[i]
		if row.Node == node.Node && (fullest == nil || row.MaxRSSBytes.Or(0) > fullest.MaxRSSBytes.Or(0)) {
			fullest = row
		}
	}
	return fullest
}
