package console

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// count writes a number that is not negative, with commas between groups of digits.
func count[N int | int64](n N) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// counted writes a count and its noun, such as "2 topics".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

// amount rounds a number, and keeps one decimal if the number is below 100 and not whole.
func amount(x float64) string {
	if tenths := math.Round(x * 10); x < 100 && math.Mod(tenths, 10) != 0 {
		return strconv.FormatFloat(tenths/10, 'f', 1, 64)
	}
	return count(int64(math.Round(x)))
}

func size[N int | int64 | float64](bytes N) string {
	x, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for x >= 1024 && len(units) > 1 {
		x, units = x/1024, units[1:]
	}
	return amount(x) + " " + units[0]
}

func dollars(x float64) string {
	cents := int64(math.Round(x * 100))
	if cents == 0 && x > 0 {
		return "<$0.01"
	}
	return fmt.Sprintf("$%s.%02d", count(cents/100), cents%100)
}

// span writes a length of time in its largest fitting unit.
func span(d time.Duration) string {
	switch {
	case d >= 2*time.Hour:
		return amount(d.Hours()) + " hours"
	case d >= 2*time.Minute:
		return counted(int(d.Minutes()), "minute")
	}
	return counted(int(d.Seconds()), "second")
}

// legible replaces the characters that would be invisible, or would reorder the text around them, with their codes.
func legible(text string) string { return writeOut(text, "") }

// displayName is legible for a name, which may be empty.
func displayName(name string) string {
	if name == "" {
		return "⟨empty⟩"
	}
	return legible(name)
}

// writeOut is legible, except that it leaves the characters of keep as they are.
func writeOut(text, keep string) string {
	const nonJoiner, joiner = '\u200c', '\u200d'
	var out strings.Builder
	for previous := rune(0); text != ""; {
		r, width := utf8.DecodeRuneInString(text)
		// Emoji and several scripts need the joiners.
		neededJoiner := (r == joiner || r == nonJoiner) && previous > unicode.MaxASCII
		switch {
		case r == utf8.RuneError && width == 1:
			fmt.Fprintf(&out, "⟨0x%02X⟩", text[0])
		case unicode.IsGraphic(r), strings.ContainsRune(keep, r), neededJoiner:
			out.WriteRune(r)
		default:
			fmt.Fprintf(&out, "⟨%U⟩", r)
		}
		previous, text = r, text[width:]
	}
	return out.String()
}
