package record

import "testing"

func TestAnExternStepSpoilsTheJobsPeakOnlyIfItCanBeLarger(t *testing.T) {
	script := Step{JobPeak: JobPeak{"job", Known(100), Known(100), Known(100), Exact, Known(120)}}
	script.Step = BatchStep
	for high, want := range map[int64]Source{0: Exact, 100: Exact, 101: Estimate} {
		extern := Step{}
		extern.Step, extern.Peak = ExternStep, Peak{Known(high), Known(0), Known(high), Estimate}
		if got := SumSteps([]Step{script, extern}).Peak; got.MaxRSSSource != want {
			t.Errorf("beside an extern step of at most %d bytes: got %+v, want %s", high, got, want)
		}
	}
}
