package recordio

import (
	"bytes"
	"errors"
	"fmt"
)

// containers are files that are often mistaken for the records inside them, by their first bytes.
var containers = []struct{ magic, problem string }{
	{"\x1f\x8b\x08", compressed("gzip")},
	{"\x28\xb5\x2f\xfd", compressed("zstd")},
	{"\xfd7zXZ\x00", compressed("xz")},
	{"\x04\x22\x4d\x18", compressed("lz4")},
	{"\xff\x06\x00\x00sNaPpY", "is compressed with Snappy; decompress it first"},
	{"\x82SNAPPY\x00", "is compressed with Snappy; decompress it first"},
	{"PK\x03\x04", "is a ZIP archive or a spreadsheet; unpack it, or save it as text"},
	{"7z\xbc\xaf\x27\x1c", "is a 7-Zip archive; unpack it first"},
	{"Rar!\x1a\x07", "is a RAR archive; unpack it first"},
	{"\xd0\xcf\x11\xe0", "is a spreadsheet or another Office file; save it as text"},
	{"%PDF-1.", "is a PDF document; save its records as text"},
	{"PAR1\x15", table("a Parquet file")},
	{"Obj\x01", table("an Avro container")},
	{"ARROW1\x00", table("an Arrow file")},
	{"SQLite format 3\x00", table("an SQLite database")},
}

func compressed(program string) string {
	return fmt.Sprintf("is compressed with %[1]s; pipe it through '%[1]s -dc'", program)
}

func table(kind string) string { return "is " + kind + "; export its rows as lines of JSON" }

// checkText refuses an input that is not made of lines, and would be split into nonsense wherever a byte happens to
// be LF. It is given the first line, and as much of the rest as has arrived.
func checkText(line, rest []byte) error {
	for _, c := range containers {
		if bytes.HasPrefix(line, []byte(c.magic)) {
			return errors.New("the input " + c.problem)
		}
	}
	// A digit for the block size stands between the two halves of bzip2's mark.
	if len(line) > 4 && bytes.HasPrefix(line, []byte("BZh")) && bytes.HasPrefix(line[4:], []byte("1AY&SY")) {
		return errors.New("the input " + compressed("bzip2"))
	}
	// Like grep and git, take a NUL byte as the sign of any other binary format.
	if bytes.IndexByte(line, 0) >= 0 || bytes.IndexByte(rest, 0) >= 0 {
		return errors.New("the input has NUL bytes, as an archive, a binary file or UTF-16 without a " +
			"byte-order mark has; convert it to lines of UTF-8, or pass --binary if each line really is a record")
	}
	return nil
}
