package recordio

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/base/record"
)

const shapeHint = `each line must be one object like {"key":"k","value":"v"}; ` +
	`to send lines as they are, use --format text`

// jsonPair is the key and value of a record or a header, as read. A nil field was absent.
type jsonPair struct {
	Key         json.RawMessage `json:"key"`
	KeyBase64   []byte          `json:"key_base64"`
	Value       json.RawMessage `json:"value"`
	ValueBase64 []byte          `json:"value_base64"`
}

type jsonRecord struct {
	jsonPair
	Headers   json.RawMessage `json:"headers"`
	Timestamp json.RawMessage `json:"timestamp"`
	Partition json.RawMessage `json:"partition"`

	// Topic and Offset are not stored. They are accepted so that a Writer's output can be produced to any topic.
	Topic  json.RawMessage `json:"topic"`
	Offset json.RawMessage `json:"offset"`
}

func parseJSON(line []byte, now time.Time) (entry Input, err error) {
	line = bytes.TrimSpace(line)
	if !utf8.Valid(line) {
		return entry, errors.New("not UTF-8; save the file as UTF-8, or give the bytes as value_base64")
	}
	if line[0] != '{' {
		return entry, errors.New("not a JSON object: " + shapeHint)
	}
	var in jsonRecord
	if err := decodeStrictly(line, &in); err != nil {
		return entry, fmt.Errorf("%w: %s", err, shapeHint)
	}
	if entry.Key, entry.Value, err = in.decode(); err != nil {
		return entry, err
	}
	if entry.Headers, err = parseHeaders(in.Headers); err != nil {
		return entry, fmt.Errorf("headers: %w", err)
	}
	if entry.Timestamp, err = in.timestamp(now); err != nil {
		return entry, fmt.Errorf("timestamp: %w", err)
	}
	entry.Partition, err = parsePartition(in.Partition)
	return entry, err
}

func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(into); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON is not complete at the end of the line")
	case err != nil:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	case decoder.InputOffset() != int64(len(text)):
		return errors.New("more text follows the object")
	}
	return nil
}

func (p jsonPair) decode() (key, value []byte, err error) {
	switch {
	case p.Value == nil && p.ValueBase64 == nil:
		// A forgotten value must not become a null, which deletes its key from a compacted topic.
		return nil, nil, errors.New(`no "value"; for a null one, write "value":null`)
	case p.Value != nil && p.ValueBase64 != nil:
		return nil, nil, errors.New(`both "value" and "value_base64"; keep one`)
	case p.Key != nil && p.KeyBase64 != nil:
		return nil, nil, errors.New(`both "key" and "key_base64"; keep one`)
	}
	if err := cmp.Or(checkEscapes(p.Key), checkEscapes(p.Value)); err != nil {
		return nil, nil, err
	}
	key, value = p.KeyBase64, p.ValueBase64
	if key == nil {
		key = bytesOf(p.Key)
	}
	if value == nil {
		value = bytesOf(p.Value)
	}
	return key, value, nil
}

// bytesOf returns a string's contents, nil for null, and any other JSON exactly as written.
func bytesOf(raw json.RawMessage) []byte {
	if raw == nil || string(raw) == "null" {
		return nil
	}
	var text string
	if raw[0] == '"' && json.Unmarshal(raw, &text) == nil {
		return []byte(text)
	}
	return raw
}

// checkEscapes refuses a string in which decoding would put U+FFFD for half of a surrogate pair.
func checkEscapes(raw json.RawMessage) error {
	const replacement = "\ufffd"
	if !bytes.Contains(raw, []byte(`\u`)) {
		return nil
	}
	written := bytes.Count(raw, []byte(replacement)) + bytes.Count(bytes.ToLower(raw), []byte(`\ufffd`))
	if bytes.Count(bytesOf(raw), []byte(replacement)) > written {
		return errors.New(`a \u escape is half of a surrogate pair, which UTF-8 cannot hold; ` +
			`give the bytes as value_base64 or key_base64`)
	}
	return nil
}

// parseHeaders takes an object, or a list of pairs. Both keep their order and their repeats.
func parseHeaders(raw json.RawMessage) (headers []record.Header, err error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	if raw[0] == '{' {
		return parseHeaderObject(raw)
	}
	var pairs []jsonPair
	if err := decodeStrictly(raw, &pairs); err != nil {
		return nil, errors.New(`write them as {"name":"v"} or [{"key":"name","value":"v"}]`)
	}
	for _, pair := range pairs {
		key, value, err := pair.decode()
		if err != nil {
			return nil, err
		}
		if key == nil {
			return nil, errors.New(`one has no "key"`)
		}
		headers = append(headers, record.Header{Key: string(key), Value: value})
	}
	return headers, nil
}

func parseHeaderObject(raw json.RawMessage) (headers []record.Header, err error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for decoder.More() {
		name, err := decoder.Token()
		var value json.RawMessage
		if err = errors.Join(err, decoder.Decode(&value)); err != nil {
			return nil, err
		}
		if err := checkEscapes(value); err != nil {
			return nil, err
		}
		headers = append(headers, record.Header{Key: fmt.Sprint(name), Value: bytesOf(value)})
	}
	return headers, nil
}

// timestamp reads a time as a flag does, which refuses a number in another unit than milliseconds. A record
// that comes from a topic keeps whatever number it had there, and -1 is Kafka's mark of a record without a time.
func (in jsonRecord) timestamp(now time.Time) (int64, error) {
	text := bytesOf(in.Timestamp)
	if text == nil {
		return now.UnixMilli(), nil
	}
	fromTopic := in.Topic != nil && in.Partition != nil && in.Offset != nil
	if ms, err := strconv.ParseInt(string(in.Timestamp), 10, 64); err == nil && (ms == -1 || ms >= 0 && fromTopic) {
		return ms, nil
	}
	at, err := quantity.ParseTime(string(text), now)
	if err == nil && at.UnixMilli() < 0 {
		return 0, fmt.Errorf("%q is before 1970, which a record's timestamp cannot be", text)
	}
	return at.UnixMilli(), err
}

func parsePartition(raw json.RawMessage) (int32, error) {
	text := bytesOf(raw)
	if text == nil {
		return NoPartition, nil
	}
	// A data frame writes 3 as 3.0 once any row lacks the column.
	partition, err := strconv.ParseInt(strings.TrimSuffix(string(text), ".0"), 10, 32)
	if err != nil || partition < NoPartition {
		return 0, fmt.Errorf("partition: %.40q is not a partition number; leave it out to let the key choose", text)
	}
	return int32(partition), nil
}
