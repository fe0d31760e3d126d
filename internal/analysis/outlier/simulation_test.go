package outlier

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/acctd/acctd/internal/dev/analysistest"
	"github.com/acctd/acctd/record"
)

var long = flag.Bool("long", false, "run the simulation at every size, with many more steps")

// noise has mean 0 and standard deviation 1.
type noise struct {
	name string
	draw func(*rand.Rand) float64
}

func noises() []noise {
	return []noise{
		{"normal", (*rand.Rand).NormFloat64},
		{"exponential", func(r *rand.Rand) float64 { return r.ExpFloat64() - 1 }}, // skewness 2
	}
}

// simulated is a step whose readings are drawn afresh for each trial.
type simulated struct {
	*Step
	random           *rand.Rand
	noise            noise
	spread, oddRatio float64
}

func simulate(ranks, perNode int, noise noise, spread float64) simulated {
	step := stepOf(analysistest.Healthy(ranks, perNode))
	step.readRecords(compared())
	return simulated{step, rand.New(rand.NewPCG(uint64(ranks), uint64(perNode))), noise, spread, 1.5}
}

// draw gives every rank new noise on one metric, and makes the odd ranks larger.
func (s simulated) draw(metric *column, odd ...int) {
	for i := range s.Ranks {
		value := 1 + s.spread*s.noise.draw(s.random)
		if slices.Contains(odd, i) {
			value *= s.oddRatio
		}
		metric.readings[i] = exactly(1e9 * value)
		if metric.metric.Key == Work {
			metric.readings[i] = s.sampled(value)
		}
	}
}

// sampled returns the reading of a rank that has used a minute of CPU time. With a value of 1 it works for as much
// of that as the odd rank leaves it.
func (s simulated) sampled(value float64) reading {
	const cpuUS, samples = 60e6, 60 * 97
	share := min(0.9*value/s.oddRatio, 1)
	deviation := cpuUS * math.Sqrt(share*(1-share)/samples)
	return exactly(cpuUS*share + deviation*s.random.NormFloat64()).allowingFor(record.Known(int64(deviation)))
}

func (s simulated) falseAlarms(trials int) float64 {
	alarms := 0
	for trial := range trials {
		for i := range s.columns {
			s.draw(&s.columns[i])
		}
		if trial%2 == 0 { // a program without MPI, whose CPU time is compared in place of its work
			clear(s.column(Work).readings)
		}
		if len(s.candidates()) > 0 {
			alarms++
		}
	}
	return float64(alarms) / float64(trials)
}

// found returns the share of trials in which all the odd ranks are named, as one of the kinds.
func (s simulated) found(trials int, choose func() []int, kinds ...Kind) float64 {
	hits := 0
	for trial := range trials {
		metric, odd := &s.columns[trial%len(s.columns)], choose()
		s.draw(metric, odd...)
		for _, f := range s.compare(metric) {
			if f.Direction == High && slices.Contains(kinds, f.Kind) {
				odd = slices.DeleteFunc(odd, func(i int) bool { return slices.Contains(f.members, i) })
			}
		}
		if len(odd) == 0 {
			hits++
		}
	}
	return float64(hits) / float64(trials)
}

// sizes returns the numbers of ranks to try, and how many trials each gets.
func sizes() (ranks []int, trials func(ranks int) int) {
	if *long {
		ranks = []int{2, 3, 4, 5, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096}
		return ranks, func(n int) int { return max(min(10_000, 640_000/n), 2000) }
	}
	return []int{2, 4, 8, 16, 64}, func(n int) int { return min(1500, 64_000/n) }
}

func TestSimulatedHealthyStepsAreLeftAlone(t *testing.T) {
	ranks, trials := sizes()
	for _, noise := range noises() {
		for _, n := range ranks {
			rate := simulate(n, 8, noise, 0.03).falseAlarms(trials(n))
			t.Logf("%-11s %4d ranks: %.2f%% of %d healthy steps have a finding", noise.name, n, 100*rate, trials(n))
			if rate >= 0.01 {
				t.Errorf("%s noise, %d ranks: too many false alarms", noise.name, n)
			}
		}
	}
}

func TestSimulatedOddRankIsFound(t *testing.T) {
	ranks, trials := sizes()
	for _, noise := range noises() {
		for _, n := range ranks {
			s := simulate(n, 8, noise, 0.03)
			rate := s.found(trials(n), func() []int { return []int{s.random.IntN(n)} }, OneRank, Root)
			t.Logf("%-11s %4d ranks: one at 1.5 times is found in %.2f%% of %d steps", noise.name, n, 100*rate,
				trials(n))
			if n >= 8 && rate < 0.99 {
				t.Errorf("%s noise, %d ranks: too many misses", noise.name, n)
			}
		}
	}
}

func TestSimulatedOddWorkAndGrossRanksAreFound(t *testing.T) {
	ranks, trials := sizes()
	for _, noise := range noises() {
		for _, n := range ranks {
			s := simulate(n, 8, noise, 0.03)
			one := func() []int { return []int{s.random.IntN(n)} }
			s.oddRatio = 3
			gross := s.found(trials(n)/2, one, OneRank, Root)
			s.columns = []column{*s.column(Work)}
			s.oddRatio = 2
			twice := s.found(trials(n)/2, one, OneRank, Root)
			s.oddRatio = 1.5
			half := s.found(trials(n), one, OneRank, Root)
			t.Logf("%-11s %4d ranks: found at 3 times in %.2f%%; work at 2 times in %.2f%%, and at 1.5 in %.2f%%",
				noise.name, n, 100*gross, 100*twice, 100*half)
			if gross < 0.99 || twice < 0.99 || n >= 8 && half < 0.99 {
				t.Errorf("%s noise, %d ranks: too many misses", noise.name, n)
			}
		}
	}
}

func TestSimulatedNodeAndThreeRanksAreFound(t *testing.T) {
	_, trials := sizes()
	check := func(what string, rate float64) {
		t.Logf("%s: found in %.2f%% of %d steps", what, 100*rate, trials(64))
		if rate < 0.99 {
			t.Errorf("%s: too many misses", what)
		}
	}
	for _, noise := range noises() {
		s := simulate(64, 8, noise, 0.03)
		three := func() []int { return s.random.Perm(64)[:3] }
		check(noise.name+", three ranks of 64", s.found(trials(64), three, OneRank, Root))
		for _, perNode := range []int{4, 8, 16, 32} {
			s := simulate(64, perNode, noise, 0.03)
			node := func() []int { return slices.Clone(s.nodes[s.Ranks[s.random.IntN(64)].Node]) }
			check(fmt.Sprintf("%s, a node with %d ranks of 64", noise.name, perNode),
				s.found(trials(64), node, OneNode))
		}
	}
}

// The cutoff follows the spread: a noisy step is not full of outliers.
func TestSimulatedNoisyStepsAreMostlyLeftAlone(t *testing.T) {
	ranks, trials := sizes()
	for _, n := range ranks {
		rate := simulate(n, 8, noises()[0], 0.10).falseAlarms(trials(n) / 5)
		t.Logf("%4d ranks with 10%% noise: %.2f%% of %d healthy steps have a finding", n, 100*rate, trials(n)/5)
		if rate >= 0.10 {
			t.Errorf("%d ranks: too many false alarms", n)
		}
	}
}

// The textbook rule calls a modified z-score above 3.5 an outlier.
func TestTextbookRuleGivesFalseAlarmsWhereOursDoesNot(t *testing.T) {
	for _, c := range []struct {
		ranks, trials int
		textbook      float64
	}{{4, 2000, 0.17}, {4096, 40, 0.82}} {
		s := simulate(c.ranks, 8, noises()[0], 0.03)
		textbook, ours := 0.0, 0.0
		for range c.trials {
			s.draw(s.column(MaxRSS))
			values := make([]float64, c.ranks)
			for i, r := range s.column(MaxRSS).readings {
				values[i] = r.value
			}
			centre := median(values)
			for i := range values {
				values[i] = math.Abs(values[i] - centre)
			}
			if mad := median(values); 0.6745*slices.Max(values)/mad > 3.5 {
				textbook += 1 / float64(c.trials)
			}
			if len(s.compare(s.column(MaxRSS))) > 0 {
				ours += 1 / float64(c.trials)
			}
		}
		if textbook < 0.8*c.textbook || ours >= 0.01 {
			t.Errorf("%d ranks: the textbook flags %.0f%%, want about %.0f%%; we flag %.1f%%, want under 1%%",
				c.ranks, 100*textbook, 100*c.textbook, 100*ours)
		}
	}
}
