package recordio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/varvelog/varve/internal/record"
)

// maxLineBytes is the largest max.message.bytes that a topic can have.
const maxLineBytes = 64 << 20

// Reader reads one record a line. It takes LF and CRLF, skips blank lines, and obeys a
// byte-order mark; without one, bytes pass as they are.
type Reader struct {
	input   *bufio.Reader
	options Options
	line    int
	ended   bool // A terminal would wait for more if it were asked again.
}

// NewReader returns a Reader of input.
func NewReader(input io.Reader, options Options) *Reader {
	return &Reader{input: bufio.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop))), options: options}
}

// Line returns the number of the line that Read last looked at.
func (r *Reader) Line() int { return r.line }

// Unit names what Line counts.
func (r *Reader) Unit() string { return "line" }

// Read returns the next record, which the caller may keep, or io.EOF.
// A record whose line gives no time is timed now.
func (r *Reader) Read() (entry record.Entry, err error) {
	parse := r.parseText
	if r.options.Format == JSON {
		parse = parseJSON
	}
	for !r.ended {
		r.line++
		line, err := r.readLine()
		if err == nil && r.line == 1 {
			err = checkFirstLine(line, r.ended)
		}
		if r.options.Format == JSON {
			line = bytes.TrimSpace(line)
		}
		if err == nil && len(line) == 0 {
			continue
		}
		if err == nil {
			entry, err = parse(line, time.Now())
		}
		if err != nil {
			return record.Entry{}, fmt.Errorf("line %d: %w", r.line, err)
		}
		return entry, nil
	}
	return entry, io.EOF
}

// packings are the first bytes of files that are often mistaken for the text inside them.
var packings = map[string]string{
	"\x1f\x8b\x08":     "the input is compressed with gzip; pipe it through 'gzip -dc'",
	"\x28\xb5\x2f\xfd": "the input is compressed with zstd; pipe it through 'zstd -dc'",
	"PK\x03\x04":       "the input is a ZIP archive or a spreadsheet; unpack it, or save it as text",
}

// checkFirstLine refuses an input that has no lines to cut it into, and would pass as nonsense.
func checkFirstLine(line []byte, unended bool) error {
	for magic, problem := range packings {
		if bytes.HasPrefix(line, []byte(magic)) {
			return errors.New(problem)
		}
	}
	if unended && bytes.ContainsRune(line, '\r') {
		return errors.New(`the input's lines end in CR alone; pipe it through tr '\r' '\n'`)
	}
	return nil
}

// readLine returns a copy of the next line, without its end.
func (r *Reader) readLine() (line []byte, err error) {
	for {
		piece, err := r.input.ReadSlice('\n')
		line = append(line, piece...)
		r.ended = errors.Is(err, io.EOF)
		switch {
		case len(line) > maxLineBytes:
			return nil, fmt.Errorf("longer than %d bytes, which no topic takes", maxLineBytes)
		case err == nil || r.ended:
			return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
}

func (r *Reader) parseText(line []byte, now time.Time) (record.Entry, error) {
	entry := record.Entry{Value: line, Timestamp: now.UnixMilli()}
	if separator := r.options.KeySeparator; separator != "" {
		var found bool
		if entry.Key, entry.Value, found = bytes.Cut(entry.Value, []byte(separator)); !found {
			return record.Entry{}, fmt.Errorf("no %q between a key and a value; check --key-separator", separator)
		}
	}
	return entry, nil
}
