package quantity

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// TimeHelp describes what ParseTime reads, for the help of a flag.
const TimeHelp = `2026-03-01T09:30:00+01:00, "2026-03-01 08:30" or 2026-03-01 (UTC unless a zone is given), today, yesterday, "2h ago", or epoch milliseconds`

// Epoch milliseconds have 12 or 13 digits from 1973 to 2286.
const minEpochMs, maxEpochMs = 100_000_000_000, 9_999_999_999_999

var (
	yearLast  = regexp.MustCompile(`^\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b`)
	yearFirst = regexp.MustCompile(`^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})(?:[T ] *(\d\S*?) *(Z|UTC|GMT|[-+][\d:]+)?)?$`)
)

// ParseTime reads an instant: RFC 3339, a date with or without a time of day, "now", "2h ago",
// "today", "yesterday", or epoch milliseconds. A time without a zone is UTC, and a day is its first instant.
func ParseTime(text string, now time.Time) (time.Time, error) {
	trimmed := strings.TrimSpace(text)
	upper := strings.ToUpper(trimmed)
	switch midnight := now.UTC().Truncate(24 * time.Hour); upper {
	case "NOW":
		return now, nil
	case "TODAY":
		return midnight, nil
	case "YESTERDAY":
		return midnight.AddDate(0, 0, -1), nil
	}
	if strings.HasSuffix(upper, "AGO") {
		d, err := ParseDuration(trimmed[:len(trimmed)-len("ago")])
		if err != nil {
			return time.Time{}, err
		}
		return now.Add(-d), nil
	}
	if ms, err := strconv.ParseInt(trimmed, 10, 64); err == nil {
		if ms != 0 && (ms < minEpochMs || ms > maxEpochMs) {
			return time.Time{}, fmt.Errorf("%q does not look like epoch milliseconds, which have 13 digits; for epoch seconds add 000, and write a date like 2026-03-01", text)
		}
		return time.UnixMilli(ms).UTC(), nil
	}
	if t, ok := parseCalendar(upper); ok {
		return t, nil
	}
	if yearLast.MatchString(trimmed) {
		return time.Time{}, fmt.Errorf("date %q could have the day or the month first; write it like 2026-03-01", text)
	}
	if _, err := ParseDuration(trimmed); err == nil {
		return time.Time{}, fmt.Errorf("%q is a duration, not a time; write %q", text, trimmed+" ago")
	}
	return time.Time{}, fmt.Errorf("%q is not a time; write %s", text, TimeHelp)
}

func parseCalendar(text string) (time.Time, bool) {
	parts := yearFirst.FindStringSubmatch(text)
	if parts == nil {
		return time.Time{}, false
	}
	date, clock, zone := strings.Join(parts[1:4], "-"), parts[4], strings.ReplaceAll(parts[5], ":", "")
	if clock == "" {
		clock = "00:00"
	}
	if zone == "" || zone == "UTC" || zone == "GMT" {
		zone = "Z"
	}
	for _, layout := range []string{"15:04:05 Z0700", "15:04 Z0700", "15:04:05 Z07", "15:04 Z07"} {
		if t, err := time.Parse("2006-1-2 "+layout, date+" "+clock+" "+zone); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
