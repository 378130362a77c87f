package quantity

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// TimeHelp describes what ParseTime reads, for the help of a flag.
const TimeHelp = `2026-03-01T09:30:00+01:00, "2026-03-01 08:30" or 2026-03-01 ` +
	`(UTC unless a zone is given), today, yesterday, "2h ago", or epoch milliseconds`

// Epoch milliseconds have 12 or 13 digits from 1973 to 2286.
const minEpochMs, maxEpochMs = 100_000_000_000, 9_999_999_999_999

var (
	// plainNumber allows for the fraction or the exponent with which some programs write every number.
	plainNumber = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE]\+?\d+)?$`)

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
	if plainNumber.MatchString(trimmed) {
		return parseEpoch(trimmed)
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

// parseEpoch reads epoch milliseconds. A number of another size is refused, with the unit that it seems to have.
func parseEpoch(text string) (time.Time, error) {
	// A float64 holds every number of milliseconds exactly, and one that is too large comes back as infinity.
	number, _ := strconv.ParseFloat(text, 64)
	fits := func(ms float64) bool { return ms >= minEpochMs && ms <= maxEpochMs }
	var advice string
	switch {
	case fits(number) && strings.ContainsAny(text, "eE"):
		advice = "a spreadsheet may have rounded it, so write out all its digits"
	case number == 0 || fits(number):
		return time.UnixMilli(int64(number)).UTC(), nil
	case fits(number * 1e3):
		advice = "it looks like epoch seconds, so multiply it by 1000"
	case fits(number / 1e3):
		advice = "it looks like microseconds, so divide it by 1000"
	case fits(number / 1e6):
		advice = "it looks like nanoseconds, so divide it by 1000000"
	default:
		advice = "write a date like 2026-03-01"
	}
	return time.Time{}, fmt.Errorf("%.40q is not epoch milliseconds, which have 13 digits; %s", text, advice)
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
