package quantity

import (
	"strings"
	"testing"
	"time"
)

func check[T comparable](
	t *testing.T,
	parse func(string) (T, error),
	accepted map[string]T,
	refused map[string]string,
) {
	t.Helper()
	for text, want := range accepted {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q gave %v, %v; want %v", text, got, err, want)
		}
	}
	for text, reason := range refused {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%q gave %v, %v; want an error with %q", text, got, err, reason)
		}
	}
}

func TestParseSize(t *testing.T) {
	check(t, ParseSize, map[string]int64{
		"0": 0, "4096": 4096, "16MiB": 16 << 20, "16Mi": 16 << 20, "16MB": 16e6, " 16 mb\r": 16e6,
		"16\u00a0MiB": 16 << 20, "1.5GiB": 3 << 29, "1,048,576": 1 << 20, "1 048 576": 1 << 20,
	}, map[string]string{
		"": "not a size", "MiB": "not a size", "-1": "not a size", "9EiB": "not a size", "16 bananas": "not a size",
		"1,5MB": "comma", "1,500MB": "comma",
	})
}

func TestParseDuration(t *testing.T) {
	check(t, ParseDuration, map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "1h30m": 90 * time.Minute, "1h 30m": 90 * time.Minute,
		"1.5H": 90 * time.Minute, "7d": 168 * time.Hour, " 7 Days ": 168 * time.Hour, "1 week": 168 * time.Hour,
		"10 mins": 10 * time.Minute, "30 seconds": 30 * time.Second,
	}, map[string]string{
		"60": "no unit", "1M": "minutes or months", "": "not a duration", "-5s": "not a duration",
		"1 month": "not a duration", "1,5h": "not a duration", "1 5h": "not a duration", "999999w": "not a duration",
	})
}

func TestParseTime(t *testing.T) {
	want := time.Date(2026, 3, 1, 8, 30, 0, 0, time.UTC).UnixMilli()
	now := time.UnixMilli(want).Add(2 * time.Hour).In(time.FixedZone("far east", 9*3600))
	check(t, func(text string) (int64, error) {
		at, err := ParseTime(text, now)
		return at.UnixMilli(), err
	}, map[string]int64{
		"2026-03-01T08:30:00Z": want, "2026-03-01t08:30:00z": want, "2026-03-01T09:30:00+01:00": want,
		"2026-03-01 03:30:00 -0500": want, "2026-03-01 09:30:00+01": want, "2026-03-01 08:30": want,
		"2026/3/1 8:30 UTC": want, "2026-03-01T08:30:00.250": want + 250, "2026-03-01": want - 510*60_000,
		"2h ago": want, "2 hours ago": want, "Now": now.UnixMilli(), "1772353800000": want, "0": 0,
		"today": want - 510*60_000, "Yesterday": want - (510+24*60)*60_000,
	}, map[string]string{
		"01/03/2026": "day or the month", "1.3.26 08:30": "day or the month", "1772353800": "epoch seconds",
		"20260301": "epoch milliseconds", "2h": `"2h ago"`, "2026-02-30": "not a time",
		"2026-03-01 08:30 CST": "not a time", "": "not a time", "5 ago": "no unit",
	})
}

func TestFlagValuesReadTheirOwnText(t *testing.T) {
	for _, text := range []string{"0", "1000", "1025", "3KiB", "16MiB", "1536MiB"} {
		var size Size
		if err := size.Set(text); err != nil || size.String() != text {
			t.Errorf("size %q came back as %q, %v", text, size, err)
		}
	}
	for _, text := range []string{"0s", "250ms", "1m", "1h30m", "2d"} {
		var duration Duration
		if err := duration.Set(text); err != nil || duration.String() != text {
			t.Errorf("duration %q came back as %q, %v", text, duration, err)
		}
	}
}
