package recordio

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"io"
	"unicode/utf8"

	"github.com/varvelog/varve/base/record"
)

// Writer writes one record a line, through a buffer.
type Writer struct {
	out     *bufio.Writer
	encoder *json.Encoder
	options Options
}

// NewWriter returns a Writer to output.
func NewWriter(output io.Writer, options Options) *Writer {
	out := bufio.NewWriterSize(output, 64<<10)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return &Writer{out: out, encoder: encoder, options: options}
}

// Write adds the record at an offset of a partition. It keeps none of the record's slices.
func (w *Writer) Write(topic string, partition int32, offset int64, r record.Entry) error {
	if w.options.Format == JSON {
		line := writtenRecord{
			Topic:       topic,
			Partition:   partition,
			Offset:      offset,
			Timestamp:   r.Timestamp,
			writtenPair: pairOf(r.Key, r.Value),
			Headers:     []writtenPair{},
		}
		for _, h := range r.Headers {
			line.Headers = append(line.Headers, pairOf([]byte(h.Key), h.Value))
		}
		return w.encoder.Encode(line)
	}
	// The buffer keeps its first error, which the last write returns.
	if w.options.KeySeparator != "" {
		_, _ = w.out.Write(r.Key)
		_, _ = w.out.WriteString(w.options.KeySeparator)
	}
	_, _ = w.out.Write(r.Value)
	return w.out.WriteByte('\n')
}

// Flush writes out the buffer.
func (w *Writer) Flush() error { return w.out.Flush() }

type writtenRecord struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp int64  `json:"timestamp"`
	writtenPair
	Headers []writtenPair `json:"headers"`
}

type writtenPair struct {
	Key         any    `json:"key,omitempty"`
	KeyBase64   string `json:"key_base64,omitempty"`
	Value       any    `json:"value,omitempty"`
	ValueBase64 string `json:"value_base64,omitempty"`
}

func pairOf(key, value []byte) (pair writtenPair) {
	pair.Key, pair.KeyBase64 = textOrBase64(key)
	pair.Value, pair.ValueBase64 = textOrBase64(value)
	return pair
}

func textOrBase64(field []byte) (text any, encoded string) {
	switch {
	case field == nil:
		return json.RawMessage("null"), ""
	case utf8.Valid(field):
		return string(field), ""
	default:
		return nil, base64.StdEncoding.EncodeToString(field)
	}
}
