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

	"github.com/varvelog/varve/internal/quantity"
	"github.com/varvelog/varve/internal/record"
)

const shapeHint = `each line must be one object like {"key":"k","value":"v"}; to send lines as they are, use --format text`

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

	// Where a record was is ignored, so that a Writer's output can go to any topic.
	Topic     json.RawMessage `json:"topic"`
	Partition json.RawMessage `json:"partition"`
	Offset    json.RawMessage `json:"offset"`
}

func parseJSON(line []byte, now time.Time) (entry record.Entry, err error) {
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
	if entry.Timestamp, err = parseTimestamp(in.Timestamp, now); err != nil {
		return entry, fmt.Errorf("timestamp: %w", err)
	}
	return entry, nil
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
		// A forgotten value must not delete a key.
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
		return errors.New(`a \u escape is half of a surrogate pair, which UTF-8 cannot hold; give the bytes as value_base64 or key_base64`)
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

// parseTimestamp takes a number as Kafka's milliseconds, whatever its size, and a string as a typed time.
func parseTimestamp(raw json.RawMessage, now time.Time) (int64, error) {
	text := bytesOf(raw)
	if text == nil {
		return now.UnixMilli(), nil
	}
	if ms, err := strconv.ParseInt(string(raw), 10, 64); err == nil && ms >= -1 {
		return ms, nil
	}
	at, err := quantity.ParseTime(string(text), now)
	return at.UnixMilli(), err
}
