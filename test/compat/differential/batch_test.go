//go:build integration

package differential

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These are the positions at which a batch's length and checksum fields end.
const (
	lengthEnd = 12
	crcEnd    = 21
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// yesterday is the timestamp of test records. It is too old to be mistaken for a broker's clock, and too young to
// expire.
var yesterday = time.Now().Add(-24 * time.Hour).UnixMilli()

// batch is a record batch whose header and records a case may spoil.
type batch struct {
	kmsg.RecordBatch
	records []kmsg.Record
	codec   kgo.CompressionCodec
}

// newBatch returns a sound batch with one keyed record for each value, a millisecond apart.
func newBatch(values ...string) *batch {
	b := &batch{codec: kgo.NoCompression(), RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(values)), LastOffsetDelta: int32(len(values) - 1),
	}}
	for i, value := range values {
		b.records = append(b.records, kmsg.Record{
			OffsetDelta: int32(i), TimestampDelta64: int64(i), Key: []byte("key"), Value: []byte(value),
		})
	}
	return b.at(yesterday)
}

func (b *batch) at(timestamp int64) *batch {
	b.FirstTimestamp, b.MaxTimestamp = timestamp, timestamp+int64(len(b.records)-1)
	return b
}

func (b *batch) from(producer int64, epoch int16, sequence int32) *batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, epoch, sequence
	return b
}

func (b *batch) compressed(codec kgo.CompressionCodec) *batch {
	b.codec = codec
	return b
}

func (b *batch) with(change func(*batch)) *batch {
	change(b)
	return b
}

// bytes encodes the batch with a true length and checksum. Bytes put in Records follow the records.
func (b *batch) bytes() []byte {
	var body []byte
	for _, r := range b.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // Less the one byte of a zero length.
		body = r.AppendTo(body)
	}
	body = append(body, b.Records...)
	header := b.RecordBatch
	if compressor, _ := kgo.DefaultCompressor(b.codec); compressor != nil {
		var codec kgo.CompressionCodecType
		body, codec = compressor.Compress(new(bytes.Buffer), body)
		header.Attributes |= int16(codec)
	}
	header.Records = body
	data := header.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthEnd-4:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[crcEnd-4:], crc32.Checksum(data[crcEnd:], castagnoli))
	return data
}

// sampleBatches fill offsets 0 to 6. Their times are out of order, and the largest is at offset 4.
func sampleBatches() []*batch {
	return []*batch{
		newBatch("a", "b", "c").at(yesterday + 100),
		newBatch("d", "e").at(yesterday + 300).compressed(kgo.GzipCompression()),
		newBatch("f", "g").at(yesterday + 200),
	}
}

const sampleEnd = 7
