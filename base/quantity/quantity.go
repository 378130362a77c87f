// Package quantity reads sizes, durations and times as people type them. What could mean two things is refused, with
// the reason.
package quantity

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

// groupedDigits matches a number such as 1,048,576, whose commas cannot be decimal marks.
var groupedDigits = regexp.MustCompile(`^\d{1,3}(,\d{3})+$`)

// ParseSize reads a number of bytes, such as 1048576, 16MiB or "16 mb". MB is 1,000,000 bytes and MiB is 1,048,576.
func ParseSize(text string) (int64, error) {
	compact := strings.Join(strings.Fields(text), "") // This also joins digits that are grouped by spaces.
	if strings.Contains(compact, ",") && !groupedDigits.MatchString(compact) {
		return 0, fmt.Errorf("size %q has a comma, which could mean decimals or thousands; "+
			"write 1.5MB or 1500kB", text)
	}
	size, err := humanize.ParseBytes(compact)
	if err != nil || size > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size from 0 to 8EiB; write it like 4096, 16MiB or 1.5GB", text)
	}
	return int64(size), nil
}

var (
	letters   = regexp.MustCompile(`\pL+`)
	unitWords = map[string]string{
		"millisecond": "ms", "msec": "ms", "second": "s", "sec": "s", "minute": "m", "min": "m",
		"hour": "h", "hr": "h", "day": "d", "week": "w",
	}
	// unitSpaces are the spaces next to a unit. Those between digits stay, and are refused.
	unitSpaces = regexp.MustCompile(`[\s\p{Zs}]*(\pL+)[\s\p{Zs}]*`)
)

// ParseDuration reads a length of time, such as 250ms, 1h30m, 7d or "2 hours". A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	trimmed := strings.TrimSpace(text)
	if number, err := strconv.ParseFloat(trimmed, 64); err == nil && number > 0 {
		return 0, fmt.Errorf("duration %q has no unit; write %sms or %ss", text, trimmed, trimmed)
	}
	months := false
	short := letters.ReplaceAllStringFunc(trimmed, func(word string) string {
		months = months || word == "M"
		word = strings.ToLower(word)
		if unit, ok := unitWords[strings.TrimSuffix(word, "s")]; ok {
			return unit
		}
		return word
	})
	if months {
		return 0, fmt.Errorf("the M in %q could mean minutes or months; "+
			"write m for minutes, or a number of days such as 30d", text)
	}
	d, err := str2duration.ParseDuration(unitSpaces.ReplaceAllString(short, "$1"))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration from 0 to 292 years; write it like 250ms, 1h30m or 7d", text)
	}
	return d, nil
}
