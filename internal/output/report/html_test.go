package report

import (
	"bytes"
	"encoding/base64"
	"flag"
	"fmt"
	"image"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/acctd/acctd/record"
)

var shots = flag.String("shots", "", "save screenshots of the pages in this `directory`")

func pageOf(t *testing.T, steps ...testStep) string {
	t.Helper()
	s := stored(t, steps...)
	var html bytes.Buffer
	if err := HTML(t.Context(), &html, s, jobsIn(t, s)); err != nil {
		t.Fatal(err)
	}
	if html.Len() > 2<<20 {
		t.Errorf("the page has %d bytes", html.Len())
	}
	path := filepath.Join(t.TempDir(), "page.html")
	if err := os.WriteFile(path, html.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// noise is a repeatable unevenness of a few percent.
func noise(rank int, s float64) float64 {
	return 1 + 0.04*math.Sin(float64(rank)*12.9898) + 0.015*math.Sin(s/17+float64(rank))
}

// largeStep is 10,000 ranks, of which one leaks and those of one node slow down.
func largeStep() testStep {
	return testStep{
		ranks: 10_000, perNode: 100, polls: 12, request: limit(65536),
		memory: func(rank int, s float64) float64 {
			return (300+100*min(s/150, 1))*noise(rank, s) + 8*(leak(rank-7774, s)-100)/3
		},
		cpus: func(rank int, s float64) float64 {
			if rank/100 == 41 && s > 200 {
				return 0.4 * noise(rank, s)
			}
			return 0.9 * noise(rank, s)
		},
	}
}

// spinsUnless has each rank but one spend over half of its time in MPI.
func spinsUnless(heavy int) func(*record.Task) {
	return func(task *record.Task) {
		rank := int(task.Rank.Or(0))
		task.CPUUserUS, task.RunDelayUS = record.Known(570e6), record.Known(12e6)
		task.MPIUS, task.OpenMPUS = record.Known(int64(330e6*noise(rank, 0))), record.Known(0)
		if rank == heavy {
			task.MPIUS = record.Known(30e6)
		}
	}
}

const firstRow = `[...document.querySelector(".ranks tbody tr").cells].map(cell => cell.textContent).join("|")`

// overlaps counts the pairs of labels in a chart that cover each other.
const overlaps = `[...document.querySelectorAll("svg")].flatMap(svg => {
	const boxes = [...svg.querySelectorAll("text")].map(text => text.getBoundingClientRect());
	return boxes.flatMap((a, i) => boxes.slice(0, i).filter(b =>
		a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom));
}).length`

func TestPageInChromium(t *testing.T) {
	b := startBrowser(t)
	expect := func(t *testing.T, expression, want string) {
		t.Helper()
		if got := b.eval(t, expression); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", expression, got, want)
		}
	}
	click := func(t *testing.T, title string) {
		t.Helper()
		b.eval(t, fmt.Sprintf(`[...document.querySelectorAll("button")].find(b => b.textContent == %q).click()`, title))
	}
	look := func(t *testing.T, name, labels string) {
		t.Helper()
		expect(t, `[...new Set([...document.querySelectorAll(".trace text")].map(t => t.textContent))].sort()`, labels)
		expect(t, `document.querySelectorAll("svg image").length`, "2")
		for _, width := range []int{420, 1200} {
			for scheme, background := range map[string]string{"light": "rgb(246", "dark": "rgb(18"} {
				b.emulate(t, scheme, width)
				expect(t, "getComputedStyle(document.body).backgroundColor", background)
				expect(t, "document.documentElement.scrollWidth <= innerWidth", "true")
				expect(t, overlaps, "0")
				if *shots != "" {
					shot := b.call(t, "Page.captureScreenshot", `{"captureBeyondViewport":true}`).Data
					file := filepath.Join(*shots, fmt.Sprintf("%s-%s-%d.png", name, scheme, width))
					if err := os.WriteFile(file, shot, 0o644); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
		for _, event := range b.events {
			request := strings.Contains(event, "Network.requestWillBeSent") && strings.Contains(event, `"url":"http`)
			if request || strings.Contains(event, "Runtime.exceptionThrown") ||
				strings.Contains(event, "Log.entryAdded") {
				t.Errorf("the page caused %.400s", event)
			}
		}
	}

	t.Run("4 ranks", func(t *testing.T) {
		b.open(t, pageOf(t, testStep{
			ranks: 4, request: limit(700), task: killRank(3),
			memory: func(rank int, s float64) float64 { return leak(rank, s) * noise(rank, s) },
			cpus:   func(rank int, s float64) float64 { return 0.9 * noise(rank, s) },
		}))
		look(t, "4", "rank 3")
		expect(t, firstRow, "3|n1|OUT_OF_MEMORY|▲ ")
		click(t, "Rank")
		expect(t, firstRow, "0|n1|COMPLETED|")
	})

	t.Run("10000 ranks", func(t *testing.T) {
		b.open(t, pageOf(t, largeStep()))
		look(t, "10000", "n42,rank 7777")
		expect(t, firstRow, "7777|n78|COMPLETED|▲ 1.2 GiB")
		click(t, "Rank")
		click(t, "Next")
		expect(t, firstRow, "20|")
		click(t, "Rank")
		expect(t, firstRow, "9999|n100|")
		click(t, "Peak memory")
		expect(t, firstRow, "7777|")
		b.eval(t, `(input => { input.value = "N42"; input.dispatchEvent(new Event("input")) })`+
			`(document.querySelector("input"))`)
		expect(t, `document.querySelector(".count").textContent`, "1–20 of 100")

		// One rank among 10,000 shows in the heat map, and only from when it leaked.
		encoded := b.eval(t, `document.querySelector("svg image").getAttribute("href").split(",")[1]`)
		data, _ := base64.StdEncoding.DecodeString(encoded)
		heat, err := png.Decode(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		shade := func(x, y int) int { return int(heat.(*image.Paletted).ColorIndexAt(x, y)) - shades }
		if row := 7777 / 100; shade(119, row) != shades || shade(50, row) > 3 || shade(119, row+1) > 3 {
			t.Errorf("shades: %d at the end, %d before the leak, %d in the next row", shade(119, row), shade(50, row),
				shade(119, row+1))
		}
	})

	for _, ranks := range []int{2, 10_000} {
		t.Run(fmt.Sprint("the split of ", ranks, " ranks"), func(t *testing.T) {
			heavy := ranks * 3 / 4
			b.open(t, pageOf(t, testStep{ranks: ranks, perNode: min(ranks, 100), polls: 12, task: spinsUnless(heavy)}))
			look(t, fmt.Sprint("split-", ranks), fmt.Sprint("rank ", heavy))
			// The heavy rank's work fills 90% of the chart's 150 units, however many ranks share its column.
			expect(t, `Math.round(document.querySelector("path.work").getBBox().height)`, "135")
		})
	}

	t.Run("names stay text", func(t *testing.T) {
		const name = `</title></script><img src=x onerror=alert(1)>"'&amp;{{.}}`
		b.open(t, pageOf(t, testStep{request: record.Request{Name: name, User: name}}))
		look(t, "names", "")
		expect(t, `document.querySelector("h1 .name").textContent`, name)
		expect(t, `document.title`, "Job 42 "+name)
		expect(t, `document.images.length`, "0")
	})
}

func TestStragglersHaveNoMedian(t *testing.T) {
	gone := float32(math.NaN())
	g := grid{periods: 2, cells: []float32{1, gone, 1, gone, 1, 1, 9, 9}}
	if got := fmt.Sprint(g.quantiles(nil, 0, 0.5, 1)); got != "[[1 1] [1 NaN] [9 9]]" {
		t.Errorf("got %s", got)
	}
}

func TestPageWithoutHistoryOrFigures(t *testing.T) {
	blank := withoutFigures()
	blank.polls = -1
	html, err := os.ReadFile(pageOf(t, blank))
	text := string(html)
	if err != nil || !strings.Contains(text, "No charts") || !strings.Contains(text, `"COMPLETED",null,null,`) {
		t.Errorf("%v\n%s", err, text)
	}
}
