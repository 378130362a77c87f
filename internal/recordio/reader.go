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

	"github.com/varvelog/varve/base/record"
)

// maxLineBytes is the largest max.message.bytes that a topic can have.
const maxLineBytes = 64 << 20

// NoPartition is the Partition of an Input whose line names none.
const NoPartition = -1

// Input is the record of one line.
type Input struct {
	record.Entry
	Partition int32
	// Line counts from 1, and counts blank lines too.
	Line int
}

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

// Read returns the next record, which the caller may keep, or io.EOF.
// A record whose line gives no time is timed now.
func (r *Reader) Read() (Input, error) {
	parse := r.parseText
	if r.options.Format == JSON {
		parse = parseJSON
	}
	for !r.ended {
		r.line++
		line, err := r.readLine()
		if err == nil && r.line == 1 {
			err = r.checkFirstLine(line)
		}
		if err == nil && r.isBlank(line) {
			continue
		}
		var in Input
		if err == nil {
			in, err = parse(line, time.Now())
		}
		if err != nil {
			return Input{}, fmt.Errorf("line %d: %w", r.line, err)
		}
		in.Line = r.line
		return in, nil
	}
	return Input{}, io.EOF
}

// isBlank counts a line of spaces as blank, except where a line is a value alone, which may be any bytes.
// A tab that is the key separator stands for an empty key and an empty value.
func (r *Reader) isBlank(line []byte) bool {
	separator := r.options.KeySeparator
	if r.options.Format == JSON || separator != "" && (separator == " " || !bytes.Contains(line, []byte(separator))) {
		line = bytes.TrimSpace(line)
	}
	return len(line) == 0
}

// checkFirstLine refuses an input that has no lines to cut it into, and would pass as nonsense.
func (r *Reader) checkFirstLine(line []byte) error {
	if !r.options.Binary {
		arrived, _ := r.input.Peek(r.input.Buffered()) // Peeking at what is buffered cannot fail or wait.
		if err := checkText(line, arrived); err != nil {
			return err
		}
	}
	if r.ended && bytes.ContainsRune(line, '\r') {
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

func (r *Reader) parseText(line []byte, now time.Time) (Input, error) {
	in := Input{Entry: record.Entry{Value: line, Timestamp: now.UnixMilli()}, Partition: NoPartition}
	if separator := r.options.KeySeparator; separator != "" {
		var found bool
		if in.Key, in.Value, found = bytes.Cut(line, []byte(separator)); !found {
			return Input{}, fmt.Errorf("no %q between a key and a value; check --key-separator", separator)
		}
	}
	return in, nil
}
