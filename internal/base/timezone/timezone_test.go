package timezone

import (
	"os"
	"path/filepath"
	"testing"
	"time"
	_ "time/tzdata" // for hosts without zone files
)

// The expected times are those of GNU date.
func TestZonesAreThoseOfTheCLibrary(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "Site"), zoneFile("SITE-2"), 0o644); err != nil {
		t.Fatal(err)
	}
	winter, summer := time.Date(2026, 1, 1, 22, 30, 0, 0, time.UTC), time.Date(2026, 7, 1, 22, 30, 0, 0, time.UTC)
	for tz, want := range map[string]string{
		"Europe/Oslo":                  "23:30 CET, 00:30 CEST",
		":Europe/Oslo":                 "23:30 CET, 00:30 CEST",
		"JST-9":                        "07:30 JST, 07:30 JST",
		"UTC-3":                        "01:30 UTC, 01:30 UTC",
		"<+0545>-5:45":                 "04:15 +0545, 04:15 +0545",
		"CET-1CEST,M3.5.0,M10.5.0/3":   "23:30 CET, 00:30 CEST",
		"AEST-10AEDT,M10.1.0,M4.1.0/3": "09:30 AEDT, 08:30 AEST",
		"AAA5BBB":                      "17:30 AAA, 18:30 BBB",
		"Site":                         "00:30 SITE, 00:30 SITE",
		"?":                            "22:30 UTC, 22:30 UTC",
	} {
		zone := Local(func(name string) string { return map[string]string{"TZ": tz, "TZDIR": dir}[name] })
		if got := winter.In(zone).Format("15:04 MST") + ", " + summer.In(zone).Format("15:04 MST"); got != want {
			t.Errorf("TZ=%s gives %s, want %s", tz, got, want)
		}
	}
}
