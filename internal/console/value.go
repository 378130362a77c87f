package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/varvelog/varve/base/record"
)

const (
	previewRunes = 160
	maxHeaders   = 100
	// maxIndent keeps deep nesting from making a page many times the size of its records.
	maxIndent = 12
)

// shownRecord is as much of a record as a page shows. It shares nothing with its batch.
type shownRecord struct {
	Offset int64
	// Time is zero if the record has none.
	Time       time.Time
	Codec      record.Codec
	Key, Value field
	Headers    []header
	// HeadersTruncated says that some headers are left out.
	HeadersTruncated bool
}

type header struct {
	Name  string
	Value field
}

// field is the start of a key or a value.
type field struct {
	data []byte
	Size int64
	Null bool
}

func fieldOf(data []byte, keptBytes int) field {
	return field{data: bytes.Clone(data[:min(len(data), keptBytes)]), Size: int64(len(data)), Null: data == nil}
}

func keep(r record.Record, codec record.Codec, keptBytes int) shownRecord {
	shown := shownRecord{
		Offset: r.Offset, Codec: codec, Key: fieldOf(r.Key, keptBytes), Value: fieldOf(r.Value, keptBytes),
	}
	if r.Timestamp >= 0 {
		shown.Time = time.UnixMilli(r.Timestamp)
	}
	for name, value := range r.EachHeader {
		if shown.HeadersTruncated = len(name) > keptBytes || len(shown.Headers) == maxHeaders; shown.HeadersTruncated {
			break
		}
		kept := header{string(name), fieldOf(value, keptBytes-len(name))}
		shown.Headers, keptBytes = append(shown.Headers, kept), keptBytes-len(name)-len(kept.Value.data)
	}
	return shown
}

// Truncated reports whether any part of the record is left out.
func (r shownRecord) Truncated() bool {
	return r.Key.Truncated() || r.Value.Truncated() || r.HeadersTruncated ||
		slices.ContainsFunc(r.Headers, func(h header) bool { return h.Value.Truncated() })
}

// Truncated reports whether the field is longer than what is shown.
func (f field) Truncated() bool { return f.Shown() < f.Size }

// Shown returns how many of the field's bytes are shown.
func (f field) Shown() int64 { return int64(len(f.data)) }

// text returns the field as a string, and whether it looks like text. It drops a last character that truncation has
// split.
func (f field) text() (_ string, isText bool) {
	data := f.data
	for dropped := 0; f.Truncated() && dropped < utf8.UTFMax-1 && !utf8.Valid(data); dropped++ {
		data = data[:len(data)-1]
	}
	controls := 0
	for _, b := range data {
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' {
			controls++
		}
	}
	return string(data), utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 && controls <= len(data)/8
}

// Kind returns null, empty, JSON, text or binary.
func (f field) Kind() string {
	text, isText := f.text()
	switch {
	case f.Null:
		return "null"
	case f.Size == 0:
		return "empty"
	case !isText:
		return "binary"
	case isJSON(text, f.Truncated()):
		return "JSON"
	}
	return "text"
}

// isJSON reports whether text is a JSON object or array or, if it was truncated, the start of one.
func isJSON(text string, truncated bool) bool {
	if start := strings.TrimSpace(text); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return false
	}
	if !truncated {
		return json.Valid([]byte(text))
	}
	return errors.Is(json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

// Preview returns the start of the field on one line.
func (f field) Preview() string {
	text, isText := f.text()
	if !isText {
		return fmt.Sprintf("% x", f.data[:min(len(f.data), previewRunes/3)])
	}
	oneLine := lineBreaks.ReplaceAllString(text[:min(len(text), listedBytes)], " ")
	return legible(fmt.Sprintf("%.*s", previewRunes, oneLine))
}

var (
	lineBreaks = regexp.MustCompile(`[\r\n\t]\s*`)
	// jsonToken is a string, with its colon if it is a key; an empty container; punctuation; or a literal.
	jsonToken = regexp.MustCompile(`"(?:[^"\\]|\\.?)*"?(?:\s*:)?|\{\s*\}|\[\s*\]|[{}\[\],]|[^\s{}\[\],]+`)
	jsonKey   = regexp.MustCompile(`^"(?:[^"\\]|\\.)*"\s*:$`)
)

// piece is a run of text, with a class for its colour.
type piece struct{ Class, Text string }

// Pieces returns the field laid out in lines. JSON keeps its numbers, escapes and order as they were written.
func (f field) Pieces() []piece {
	text, _ := f.text()
	switch f.Kind() {
	case "binary":
		return []piece{{Text: hex.Dump(f.data)}}
	case "JSON":
		return layOutJSON(text)
	}
	return []piece{{Text: writeOut(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t")}}
}

func layOutJSON(text string) []piece {
	var pieces []piece
	depth := 0
	newLine := func(change int) string {
		depth += change
		return "\n" + strings.Repeat("  ", min(depth, maxIndent))
	}
	for _, token := range jsonToken.FindAllString(text, -1) {
		switch first := token[0]; {
		case token == "{" || token == "[":
			pieces = append(pieces, piece{Text: token + newLine(1)})
		case token == "}" || token == "]":
			pieces = append(pieces, piece{Text: newLine(-1) + token})
		case token == ",":
			pieces = append(pieces, piece{Text: token + newLine(0)})
		case first == '{' || first == '[':
			pieces = append(pieces, piece{Text: token[:1] + token[len(token)-1:]})
		case first == '"' && jsonKey.MatchString(token):
			key := strings.TrimRight(token[:len(token)-1], " \t\r\n")
			pieces = append(pieces, piece{"key", legible(key)}, piece{Text: ": "})
		case first == '"':
			pieces = append(pieces, piece{"string", legible(token)})
		default:
			pieces = append(pieces, piece{"literal", token})
		}
	}
	return pieces
}
