package quantity

import (
	"strconv"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// Size is a number of bytes. *Size is a flag value, for cli.GenericFlag.
type Size int64

// Set implements flag.Value.
func (s *Size) Set(text string) error {
	size, err := ParseSize(text)
	if err == nil {
		*s = Size(size)
	}
	return err
}

// String uses the largest binary unit that loses nothing, so that Set reads it back.
func (s Size) String() string {
	n, unit := int64(s), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.FormatInt(n, 10) + unit
}

// Duration is a length of time. *Duration is a flag value, for cli.GenericFlag.
type Duration time.Duration

// Set implements flag.Value.
func (d *Duration) Set(text string) error {
	duration, err := ParseDuration(text)
	if err == nil {
		*d = Duration(duration)
	}
	return err
}

// String returns a short form that Set reads back, such as 1h30m.
func (d Duration) String() string { return str2duration.String(time.Duration(d)) }
