// Package timezone reads the variable TZ as the C library does, so that acctd's local times are those of
// date and sacct. Go by itself knows only the names of zone files, and takes a rule such as JST-9 for UTC.
package timezone

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Local returns the zone that an environment asks for.
func Local(getenv func(string) string) *time.Location {
	tz := strings.TrimPrefix(getenv("TZ"), ":")
	if tz == "" || filepath.IsAbs(tz) {
		return time.Local // Go reads these as the C library does
	}
	if dir := getenv("TZDIR"); dir != "" {
		data, _ := os.ReadFile(filepath.Join(dir, tz))
		if zone, err := time.LoadLocationFromTZData(tz, data); err == nil {
			return zone
		}
	}
	if zone, err := time.LoadLocation(tz); err == nil {
		return zone
	}
	if zone, err := time.LoadLocationFromTZData(tz, zoneFile(tz)); err == nil {
		return zone
	}
	return time.UTC
}

// zoneFile returns a zone file that holds nothing but a POSIX rule, such as CET-1CEST,M3.5.0,M10.5.0/3.
// Go has a parser for such rules, but applies it only to the last line of a file (RFC 8536). If the rule is
// malformed, the file's one zone applies, which is UTC.
func zoneFile(rule string) []byte {
	const (
		header = "TZif2" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		none   = "\x00\x00\x00\x00"
		// There are no indicators of either kind, leap seconds or transitions, one zone, and four bytes of names.
		counts = none + none + none + none + "\x00\x00\x00\x01" + "\x00\x00\x00\x04"
		// The zone has no offset and no daylight saving, and the first name.
		utc = none + "\x00\x00" + "UTC\x00"
		// A file has its data twice, for readers of 32-bit and of 64-bit times.
		data = header + counts + utc
	)
	return []byte(data + data + "\n" + rule + "\n")
}
