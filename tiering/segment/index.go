// Package segment is the one reader and the one writer of the segments in the bucket.
//
// A segment is a run of one partition's record batches. It lies in a data object, alone or with others in a pack, and
// its index lies in the index object beside that. Start with writer.go and reader.go; index.go encodes the index, and
// keys.go names the objects. docs/format/segments.md specifies the bytes.
package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/varvelog/varve/metadata/model"
)

// BlockBytes is the most that a block holds, unless one batch is larger.
const BlockBytes = 1 << 20

const (
	indexMagic   = "VIDX"
	indexVersion = 1
	checksumSize = 4
)

// ErrBadIndex means that bytes are not an index that this version can read.
var ErrBadIndex = errors.New("unreadable index")

// ErrNewerIndex is the ErrBadIndex for an index that a later release wrote. It is not damage.
var ErrNewerIndex = fmt.Errorf("%w of a later release", ErrBadIndex)

// ErrWrongIndex is the ErrBadIndex for an index that is intact, but is not the one that was looked for.
var ErrWrongIndex = fmt.Errorf("%w: it describes another segment", ErrBadIndex)

// Castagnoli is the table of every checksum that Varve writes.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Block is a run of whole batches, the unit in which a segment is read. A segment's blocks adjoin, in offsets and in
// bytes.
type Block struct {
	Base, End int64
	// Position counts from the start of the data object.
	Position, Size int64
	MaxTimestamp   int64
}

// OpenTransaction is a transaction that has records and no marker yet.
type OpenTransaction struct {
	ProducerID    int64
	ProducerEpoch int16
	FirstOffset   int64
}

// Header says which segment an index describes, and where its bytes are.
type Header struct {
	Topic     model.TopicID
	Partition int32
	// Generation counts the rewrites that have removed records, and an import with gaps counts as one. From 1 on,
	// offsets may be missing.
	Generation int32
	// LeaderEpoch is at least that of every batch in the segment.
	LeaderEpoch    int32
	Base, End      int64
	Position, Size int64
	// WrittenAt is when the newest of the records left a broker, in Unix milliseconds.
	WrittenAt int64
}

// Index describes one segment well enough to read it with no database.
type Index struct {
	Header
	Blocks []Block
	// Aborts are those whose marker lies in the segment.
	Aborts []model.Abort
	// Open are the transactions still open at the segment's end.
	Open []OpenTransaction
}

// preamble comes before an index's header and its three lists.
type preamble struct {
	Magic                [4]byte
	Version              uint16
	Blocks, Aborts, Open uint32
}

// NewIndex returns the index of a segment that is still empty.
func NewIndex(h Header) *Index {
	h.End, h.Size = h.Base, 0
	return &Index{Header: h}
}

// Extend adds size bytes of whole batches, which take the segment up to end.
func (x *Index) Extend(end, size, maxTimestamp int64) {
	if n := len(x.Blocks); n == 0 || x.Blocks[n-1].Size+size > BlockBytes {
		x.Blocks = append(x.Blocks, Block{Base: x.End, Position: x.Position + x.Size, MaxTimestamp: maxTimestamp})
	}
	last := &x.Blocks[len(x.Blocks)-1]
	last.End, last.Size, last.MaxTimestamp = end, last.Size+size, max(last.MaxTimestamp, maxTimestamp)
	x.End, x.Size = end, x.Size+size
}

// MaxTimestamp returns the segment's largest timestamp, or -1.
func (x *Index) MaxTimestamp() int64 {
	largest := int64(-1)
	for _, b := range x.Blocks {
		largest = max(largest, b.MaxTimestamp)
	}
	return largest
}

// AppendTo appends the encoded index to an index object.
func (x *Index) AppendTo(object []byte) []byte {
	start := len(object)
	blocks, aborts, open := uint32(len(x.Blocks)), uint32(len(x.Aborts)), uint32(len(x.Open))
	pre := preamble{[4]byte([]byte(indexMagic)), indexVersion, blocks, aborts, open}
	for _, part := range []any{pre, x.Header, x.Blocks, x.Aborts, x.Open} {
		var err error
		if object, err = binary.Append(object, binary.BigEndian, part); err != nil {
			panic(err) // Every part has a fixed size.
		}
	}
	return binary.BigEndian.AppendUint32(object, crc32.Checksum(object[start:], Castagnoli))
}

// DecodeIndex reads the first index of an index object, and returns what follows it.
func DecodeIndex(object []byte) (*Index, []byte, error) {
	var pre preamble
	preambleSize, err := binary.Decode(object, binary.BigEndian, &pre)
	if err != nil || string(pre.Magic[:]) != indexMagic {
		return nil, nil, fmt.Errorf("%w: it does not begin with %q", ErrBadIndex, indexMagic)
	}
	if pre.Version != indexVersion {
		return nil, nil, versionError(object, pre.Version)
	}
	size := int64(preambleSize+binary.Size(Header{})) +
		int64(pre.Blocks)*int64(binary.Size(Block{})) +
		int64(pre.Aborts)*int64(binary.Size(model.Abort{})) +
		int64(pre.Open)*int64(binary.Size(OpenTransaction{}))
	if size+checksumSize > int64(len(object)) {
		return nil, nil, fmt.Errorf("%w: it is cut short", ErrBadIndex)
	}
	if crc32.Checksum(object[:size], Castagnoli) != binary.BigEndian.Uint32(object[size:]) {
		return nil, nil, fmt.Errorf("%w: its checksum does not match", ErrBadIndex)
	}
	x := &Index{Blocks: make([]Block, pre.Blocks), Aborts: make([]model.Abort, pre.Aborts)}
	x.Open = make([]OpenTransaction, pre.Open)
	x.decode(object[preambleSize:size])
	if !x.blocksAdjoin() {
		return nil, nil, fmt.Errorf("%w: its blocks do not cover the segment", ErrBadIndex)
	}
	return x, object[size+checksumSize:], nil
}

// decode fills in the header and the lists, which have their lengths already. It does by hand what binary.Decode would,
// because a replay or a restore decodes millions of indexes.
func (x *Index) decode(body []byte) {
	next := func(size int) (field []byte) {
		field, body = body[:size], body[size:]
		return field
	}
	int32Field := func() int32 { return int32(binary.BigEndian.Uint32(next(4))) }
	int64Field := func() int64 { return int64(binary.BigEndian.Uint64(next(8))) }
	x.Topic = model.TopicID(next(len(x.Topic)))
	x.Partition, x.Generation, x.LeaderEpoch = int32Field(), int32Field(), int32Field()
	x.Base, x.End = int64Field(), int64Field()
	x.Position, x.Size, x.WrittenAt = int64Field(), int64Field(), int64Field()
	for i := range x.Blocks {
		x.Blocks[i] = Block{int64Field(), int64Field(), int64Field(), int64Field(), int64Field()}
	}
	for i := range x.Aborts {
		x.Aborts[i] = model.Abort{ProducerID: int64Field(), FirstOffset: int64Field(), MarkerOffset: int64Field()}
	}
	for i := range x.Open {
		x.Open[i] = OpenTransaction{int64Field(), int16(binary.BigEndian.Uint16(next(2))), int64Field()}
	}
}

// versionError explains an index with an unknown version. If its checksum is good once the field is set to our version,
// then only that field was damaged. Otherwise a later release wrote it.
func versionError(object []byte, version uint16) error {
	mended := bytes.Clone(object)
	binary.BigEndian.PutUint16(mended[len(indexMagic):], indexVersion)
	if _, _, err := DecodeIndex(mended); err == nil || version < indexVersion {
		return fmt.Errorf("%w: its version field is damaged", ErrBadIndex)
	}
	return fmt.Errorf("%w: it has format version %d, and this Varve reads version %d",
		ErrNewerIndex, version, indexVersion)
}

func (x *Index) blocksAdjoin() bool {
	offset, position := x.Base, x.Position
	for _, b := range x.Blocks {
		if b.Base != offset || b.End < b.Base || b.Position != position || b.Size < 0 {
			return false
		}
		offset, position = b.End, position+b.Size
	}
	return offset == x.End && position == x.Position+x.Size
}

// row returns the segment's row without its Partition, given where its encoded index lies.
func (x *Index) row(objectKey string, indexPosition, indexEnd int) model.Segment {
	return model.Segment{
		Base: x.Base, End: x.End, Generation: x.Generation, MaxTimestamp: x.MaxTimestamp(),
		ObjectKey: objectKey, Position: x.Position, Size: x.Size,
		IndexPosition: int64(indexPosition), IndexSize: int64(indexEnd - indexPosition),
	}
}
