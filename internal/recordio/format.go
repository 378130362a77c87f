// Package recordio reads and writes records as lines, for the command line. docs/reference/cli.md describes the two
// formats.
package recordio

import (
	"fmt"
	"strings"
)

// Format is how a record becomes a line. *Format is a flag value.
type Format string

const (
	// Text is the value alone, or the key, a separator and the value.
	Text Format = "text"
	// JSON is an object that keeps nulls, headers, the time and any bytes.
	JSON Format = "json"
)

// Set implements flag.Value.
func (f *Format) Set(name string) error {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "text":
		*f = Text
	case "json", "jsonl", "ndjson":
		*f = JSON
	default:
		return fmt.Errorf("unknown format %q: use text or json", name)
	}
	return nil
}

func (f Format) String() string { return string(f) }

// Options say how lines are laid out.
type Options struct {
	Format Format
	// KeySeparator divides key from value in Text. If it is empty, a line is a value alone.
	KeySeparator string
	// Binary makes Lines take an input for lines even if it looks like a binary file.
	Binary bool
}
