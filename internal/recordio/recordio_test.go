package recordio

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
)

var asJSON = Options{Format: JSON}

func readAll(input io.Reader, options Options) (entries []record.Entry, err error) {
	source, _ := Lines(input, options)
	err = source(context.Background(), func(in Input) error {
		entries = append(entries, in.Entry)
		return nil
	})
	return entries, err
}

// wantEntries ignores the time of a wanted entry that has none.
func wantEntries(t *testing.T, input string, options Options, want ...record.Entry) {
	t.Helper()
	got, err := readAll(strings.NewReader(input), options)
	for i := range min(len(got), len(want)) {
		if want[i].Timestamp == 0 {
			got[i].Timestamp = 0
		}
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%q: error %v, and\n%s", input, err, diff)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []record.Entry{{Key: []byte("é"), Value: []byte(" a:b ")}, {Key: []byte{}, Value: []byte{}}}
	for options, clean := range map[Options]string{
		{KeySeparator: ":"}: "é: a:b \n:\n",
		asJSON:              `{"key":"é","value":" a:b "}` + "\n" + ` {"value":"","key":""} ` + "\n",
	} {
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		if err != nil {
			t.Fatal(err)
		}
		for _, saved := range []string{
			clean, crlf, utf16, "\ufeff" + clean, strings.TrimSuffix(clean, "\n"),
			"\n" + strings.ReplaceAll(crlf, "\n", "\n\r\n"),
			strings.ReplaceAll(clean, "\n", "\n \t \n"),
		} {
			wantEntries(t, saved, options, want...)
		}
	}
}

func TestTextKeepsItsBytes(t *testing.T) {
	for _, mark := range []string{"", "\ufeff"} {
		wantEntries(t, mark+"caf\xe9\x00\r\xff\n \t\n", Options{Binary: true},
			record.Entry{Value: []byte("caf\xe9\x00\r\xff")}, record.Entry{Value: []byte(" \t")})
	}
}

func TestJSONFields(t *testing.T) {
	for line, want := range map[string]record.Entry{
		`{"key":12345678901234567890,"value":{"b": 1.0, "a":[]}}`: {
			Key: []byte("12345678901234567890"), Value: []byte(`{"b": 1.0, "a":[]}`),
		},
		`{"key":"k","value":null,"timestamp":-1}`:    {Key: []byte("k"), Timestamp: -1},
		`{"value":null,"timestamp":1772353800123.0}`: {Timestamp: 1772353800123},

		`{"value":null,"timestamp":7,"topic":"t","partition":0,"offset":0}`: {Timestamp: 7},

		`{"value":"null","timestamp":"2026-03-01T08:30:00Z"}`: {Value: []byte("null"), Timestamp: 1772353800000},
		`{"value":"\ud83d\ude00\uFFFD\\ud83d"}`:               {Value: []byte("😀\ufffd\\ud83d")},
		`{"value_base64":"/wA=","key_base64":""}`:             {Key: []byte{}, Value: []byte{0xff, 0}},
		`{"value":null,"headers":{"z":"1","a":null,"z":2}}`: {
			Headers: []record.Header{{Key: "z", Value: []byte("1")}, {Key: "a"}, {Key: "z", Value: []byte("2")}},
		},
	} {
		wantEntries(t, line, asJSON, want)
	}
}

func TestJSONPartitions(t *testing.T) {
	for field, want := range map[string]int32{"3": 3, "3.0": 3, `"3"`: 3, "null": NoPartition, "-1": NoPartition} {
		var in Input
		source, _ := Lines(strings.NewReader(`{"value":1,"partition":`+field+"}"), asJSON)
		err := source(t.Context(), func(read Input) error { in = read; return nil })
		if err != nil || in.Partition != want {
			t.Errorf("partition %s: got %d, %v; want %d", field, in.Partition, err, want)
		}
	}
}

func TestErrorsNameTheLineAndTheCause(t *testing.T) {
	for line, cause := range map[string]string{
		`plain text`:                            "not a JSON object",
		`{"value":`:                             "not complete",
		`{'value':1}`:                           "invalid character",
		`{"value":1},`:                          "more text follows",
		`{"value":1,"total":2}`:                 `unknown field "total"`,
		`{"key":"k"}`:                           `no "value"`,
		`{"value":1,"value_base64":"AA=="}`:     "both",
		`{"value":"caf\udce9"}`:                 "surrogate",
		`{"value":1,"headers":{"h":"\ud83d"}}`:  "surrogate",
		`{"value_base64":"!"}`:                  "base64",
		"{\"value\":\"caf\xe9\"}":               "not UTF-8",
		`{"value":1,"headers":"a=b"}`:           "headers",
		`{"value":1,"headers":[{"value":1}]}`:   `no "key"`,
		`{"value":1,"timestamp":1772353800}`:    "epoch seconds",
		`{"value":1,"timestamp":1772353800.25}`: "epoch seconds",
		`{"value":1,"timestamp":"1772353800"}`:  "epoch seconds",
		`{"value":1,"timestamp":1.77235E+12}`:   "rounded",
		`{"value":1,"timestamp":20260301}`:      "write a date",
		`{"value":1,"timestamp":"0001-01-01"}`:  "before 1970",
		`{"value":1,"partition":"eu"}`:          "not a partition",
		`{"value":1,"timestamp":"01/02/26"}`:    "day or the month",
	} {
		entries, err := readAll(strings.NewReader("{\"value\":1}\n\n"+line+"\n"), asJSON)
		if len(entries) != 1 || err == nil || !strings.HasPrefix(err.Error(), "line 3: ") ||
			!strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %d records and %v, want 1 and line 3: %s", line, len(entries), err, cause)
		}
	}
}

func TestNoPartOfABadLineIsARecord(t *testing.T) {
	for cause, rest := range map[string]io.Reader{
		"line 2: no \"=\"": strings.NewReader("no separator\n"),
		"line 2: longer":   bytes.NewReader(make([]byte, maxLineBytes+1)),
		"line 2: disk failure": io.MultiReader(strings.NewReader("k=half"),
			iotest.ErrReader(errors.New("disk failure"))),
	} {
		entries, err := readAll(io.MultiReader(strings.NewReader("k=v\n"), rest), Options{KeySeparator: "="})
		if len(entries) != 1 || err == nil || !strings.HasPrefix(err.Error(), cause) {
			t.Errorf("got %d records and %v, want 1 and %s", len(entries), err, cause)
		}
	}
}

func TestFilesWithoutLinesAreRefused(t *testing.T) {
	for input, cause := range map[string]string{
		"a\rb\r": "CR alone", "\x1f\x8b\x08\x00\n\x00": "gzip", "\x28\xb5\x2f\xfd\x04": "zstd",
		"PK\x03\x04\x14\n": "spreadsheet",
		"BZh91AY&SY\xc1\n": "bzip2 -dc", "\xfd7zXZ\x00\x00\n": "xz -dc", "\x04\x22\x4d\x18d@\n": "lz4 -dc",
		"PAR1\x15\x04\n": "Parquet", "Obj\x01\x04\x16avro.schema\n": "Avro",
		"ORC\n\x06\x12\x04\x08\x00": "NUL", "events.jsonl\x00\x00\x00": "NUL", "a\x00\n\x00": "UTF-16",
	} {
		for _, options := range []Options{{}, asJSON} {
			if entries, err := readAll(strings.NewReader(input), options); len(entries) > 0 || err == nil ||
				!strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got %d records and %v, want none and %s", input, len(entries), err, cause)
			}
		}
	}
}

func TestTextThatBeginsLikeAContainerIsText(t *testing.T) {
	for _, line := range []string{"PAR1,Paris", "BZh is a word", "ORC", "Object", "a\x01b", "caf\xe9"} {
		wantEntries(t, line+"\n", Options{}, record.Entry{Value: []byte(line)})
	}
}

func TestWriter(t *testing.T) {
	entries := []record.Entry{
		{
			Key:       []byte("k"),
			Value:     []byte("<a>\n"),
			Timestamp: 5,
			Headers:   []record.Header{{Key: "h"}, {Key: "\xff", Value: []byte{}}},
		},
		{Value: []byte{0xff}, Timestamp: -1},
		{Key: []byte{}, Timestamp: 6},
	}
	written := func(options Options) string {
		var out strings.Builder
		w := NewWriter(&out, options)
		for offset, entry := range entries {
			must.Succeed(t, w.Write("t", 2, int64(offset), entry))
		}
		must.Succeed(t, w.Flush())
		return out.String()
	}
	if got, want := written(Options{KeySeparator: "="}), "k=<a>\n\n=\xff\n=\n"; got != want {
		t.Errorf("text is %q, want %q", got, want)
	}
	const want = `{"topic":"t","partition":2,"offset":1,"timestamp":-1,"key":null,"value_base64":"/w==","headers":[]}`
	if !strings.Contains(written(asJSON), "\n"+want+"\n") {
		t.Errorf("JSON is %s, want it to hold %s", written(asJSON), want)
	}
	wantEntries(t, written(asJSON), asJSON, entries...)
}
