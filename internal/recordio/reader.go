package recordio

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/varvelog/varve/base/record"
)

// maxLineBytes is the largest max.message.bytes that a topic can have.
const maxLineBytes = 64 << 20

// NoPartition is the Partition of an Input that leaves the choice to the producer.
const NoPartition = -1

// Input is a record to produce.
type Input struct {
	record.Entry
	Partition int32
	Place     Place
}

// Place is where an Input came from, for messages. It is a line, or else an offset in a partition of another topic.
type Place struct {
	// Line counts from 1, and counts blank lines too.
	Line      int
	Partition int32
	Offset    int64
}

func (p Place) String() string {
	if p.Line > 0 {
		return fmt.Sprint("line ", p.Line)
	}
	return fmt.Sprintf("partition %d, offset %d", p.Partition, p.Offset)
}

// Source is records to produce. It calls emit with each in turn, which may keep it, and returns the first error. It
// returns soon after ctx ends, provided that emit fails from then on.
type Source func(ctx context.Context, emit func(Input) error) error

type lineReader struct {
	input   *bufio.Reader
	options Options
	line    int
	ended   bool // After the end, a terminal would wait for more if it were read again.
}

// Lines returns the records of input, one for each line. It takes LF and CRLF, skips blank lines, and obeys a
// byte-order mark. Without such a mark, bytes pass as they are. A record whose line gives no time is timed when it is
// read. If input is a regular file, the source is rereadable: each call gives the same records.
func Lines(input io.Reader, options Options) (source Source, rereadable bool) {
	if file, ok := input.(*os.File); ok {
		info, statErr := file.Stat()
		start, seekErr := file.Seek(0, io.SeekCurrent)
		if statErr == nil && seekErr == nil && info.Mode().IsRegular() {
			return func(_ context.Context, emit func(Input) error) error {
				if _, err := file.Seek(start, io.SeekStart); err != nil {
					return err
				}
				return readLines(file, options, emit)
			}, true
		}
	}
	return func(ctx context.Context, emit func(Input) error) error {
		// A read of a terminal or a pipe cannot be interrupted, so it is left to a goroutine that may outlast the call.
		arrived, feed := io.Pipe()
		go func() {
			_, err := io.Copy(feed, input)
			feed.CloseWithError(err)
		}()
		defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()
		defer func() { _ = arrived.Close() }()
		return readLines(arrived, options, emit)
	}, false
}

func readLines(input io.Reader, options Options, emit func(Input) error) error {
	decoded := transform.NewReader(input, unicode.BOMOverride(transform.Nop))
	r := &lineReader{input: bufio.NewReader(decoded), options: options}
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
			return fmt.Errorf("line %d: %w", r.line, err)
		}
		in.Place.Line = r.line
		if err := emit(in); err != nil {
			return err
		}
	}
	return nil
}

// isBlank counts a line of spaces as blank, except where a line is a value alone, which may be any bytes.
// A tab that is the key separator stands for an empty key and an empty value.
func (r *lineReader) isBlank(line []byte) bool {
	separator := r.options.KeySeparator
	if r.options.Format == JSON || separator == " " || separator != "" && !bytes.Contains(line, []byte(separator)) {
		line = bytes.TrimSpace(line)
	}
	return len(line) == 0
}

// checkFirstLine refuses an input that is not made of lines, which would otherwise be produced as nonsense.
func (r *lineReader) checkFirstLine(line []byte) error {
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
func (r *lineReader) readLine() (line []byte, err error) {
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

func (r *lineReader) parseText(line []byte, now time.Time) (Input, error) {
	in := Input{Entry: record.Entry{Value: line, Timestamp: now.UnixMilli()}, Partition: NoPartition}
	if separator := r.options.KeySeparator; separator != "" {
		var found bool
		if in.Key, in.Value, found = bytes.Cut(line, []byte(separator)); !found {
			return Input{}, fmt.Errorf("no %q between a key and a value; check --key-separator", separator)
		}
	}
	return in, nil
}
