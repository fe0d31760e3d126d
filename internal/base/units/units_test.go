package units

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"512": 512 * MiB, "4g": 4 * GiB, "1.5 GiB": 1536 * MiB, "64KB": 64 * KiB, "7B": 7, "2T": 2048 * GiB, "0": 0,
	} {
		for _, text := range []string{text, " " + text + " "} {
			if got, err := ParseSize(text); got != want || err != nil {
				t.Errorf("%q: got %d, %v", text, got, err)
			}
		}
	}
	for _, text := range []string{"", "4X", "-1", "1,5G", "G", "1e3", "99999999P", "4 G G"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %d", text, got)
		}
	}
}

func TestParseLimit(t *testing.T) {
	for text, want := range map[string]string{
		"90": "90m", "2:30": "2m30s", "1:02:03": "1h2m3s", "2-3": "51h", "2-3:04": "51h4m", "1-00:00:01": "24h1s",
		"90s": "90s", "1H30M": "90m", "0": "0s", "UNLIMITED": "0s",
	} {
		span, _ := time.ParseDuration(want)
		if got, err := ParseLimit(text); got != span || err != nil {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "soon", "-5", "-5s", "1:2:3:4", "1-", "1.5", "999999999-0"} {
		if got, err := ParseLimit(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestParseExitList(t *testing.T) {
	if got, err := ParseExitList("18, 1-3,2,255"); !slices.Equal(got, []int{1, 2, 3, 18, 255}) || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "1,", "256", "9-1", "-1", "1-2-3", "a"} {
		if got, err := ParseExitList(text); err == nil {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Size(0), "0 B"}, {Size(390 * MiB), "390 MiB"}, {Size(1229 * MiB), "1.2 GiB"}, {Size(GiB - 1), "1.0 GiB"},
		{Span(307_000), "0.307s"}, {Span(59_999_000), "00:01:00"},
		{Span(60480000000000000), "700000-00:00:00"}, {Clock(250), "00:04:10"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func FuzzParseSize(f *testing.F) {
	f.Add("1.5G")
	f.Fuzz(func(t *testing.T, text string) {
		bytes, err := ParseSize(text)
		if err != nil {
			return
		}
		if shown, err := ParseSize(Size(bytes)); bytes < 0 || (err == nil && max(shown-bytes, bytes-shown) > bytes/19) {
			t.Errorf("%q is %d, which shows as %s", text, bytes, Size(bytes))
		}
	})
}

func FuzzParseLimit(f *testing.F) {
	f.Add("2-3:04")
	f.Add("1h30m")
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := ParseLimit(text)
		if err != nil {
			return
		}
		again, err := ParseLimit(Clock(int64(limit / time.Second)))
		if limit < 0 || err != nil || again != limit.Truncate(time.Second) {
			t.Errorf("%q is %v, and then %v, %v", text, limit, again, err)
		}
	})
}

func FuzzParseExitList(f *testing.F) {
	f.Add("1-9,18")
	f.Fuzz(func(t *testing.T, text string) {
		codes, err := ParseExitList(text)
		if err != nil {
			return
		}
		var items []string
		for _, code := range codes {
			items = append(items, strconv.Itoa(code))
		}
		if again, err := ParseExitList(strings.Join(items, ",")); err != nil || !slices.Equal(again, codes) {
			t.Errorf("%q is %v, and then %v, %v", text, codes, again, err)
		}
	})
}

func TestCheckInterval(t *testing.T) {
	for interval, valid := range map[time.Duration]bool{
		-time.Second: false, 0: false, MinInterval - 1: false, MinInterval: true, 48 * time.Hour: true,
	} {
		if err := CheckInterval(interval); (err == nil) != valid {
			t.Errorf("%v: got %v", interval, err)
		}
	}
}
