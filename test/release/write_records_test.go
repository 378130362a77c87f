package release

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

func pair(key, value string) storedRecord {
	return storedRecord{Key: []byte(key), Value: []byte(value)}
}

func (w *writer) createTopic(name string, count int32, settings map[string]string) (partitions []*partition) {
	configs := map[string]*string{}
	for setting, value := range settings {
		configs[setting] = &value
	}
	must(w.admin.CreateTopic(w.t.Context(), count, 1, configs, name))(w.t)
	if w.Settings == nil {
		w.Settings = map[string]map[string]string{}
	}
	w.Settings[name] = settings
	for index := range count {
		partitions = append(partitions, &partition{Topic: name, Index: index})
	}
	w.Partitions = append(w.Partitions, partitions...)
	return partitions
}

// note adds a record to what the partition must hold.
func (w *writer) note(p *partition, r storedRecord) storedRecord {
	w.stamp += 1000
	r.Offset, r.Timestamp = p.End, w.stamp
	p.Records, p.End = append(p.Records, r), p.End+1
	return r
}

func (w *writer) produce(p *partition, records ...storedRecord) {
	w.produceIn(kgo.NoCompression(), p, records...)
}

func (w *writer) produceIn(codec kgo.CompressionCodec, p *partition, records ...storedRecord) {
	client := asAdmin(w.broker, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec),
		kgo.ManualFlushing())
	defer client.Close()
	promise := kgo.AbortingFirstErrPromise(client)
	for _, r := range records {
		r = w.note(p, r)
		sent := &kgo.Record{
			Topic:     p.Topic,
			Partition: p.Index,
			Key:       r.Key,
			Value:     r.Value,
			Timestamp: time.UnixMilli(r.Timestamp),
		}
		for _, h := range r.Headers {
			sent.Headers = append(sent.Headers, kgo.RecordHeader(h))
		}
		client.Produce(w.t.Context(), sent, promise.Promise())
	}
	ok(w.t, client.Flush(w.t.Context()))
	ok(w.t, promise.Err())
}

func (w *writer) produceEveryCodec(p *partition, label string) {
	codecs := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(),
		kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	for i, codec := range codecs {
		// The client sends a batch uncompressed unless that makes it smaller.
		value := strings.Repeat(fmt.Sprint(label, " in codec ", i, ". "), 6)
		w.produceIn(codec, p, pair("first", value), pair("second", value))
	}
}

func (w *writer) deleteRecords(p *partition, before int64) {
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: p.Topic, Partition: p.Index, At: before})
	ok(w.t, must(w.admin.DeleteRecords(w.t.Context(), offsets))(w.t).Error())
	p.Start, p.Records = before, slices.DeleteFunc(p.Records, func(r storedRecord) bool { return r.Offset < before })
}

// producer sends its own requests, so that its transaction can outlive a broker.
type producer struct {
	transaction
	sequence int32
}

func (w *writer) begin(id string, p *partition) *producer {
	const longestTimeout = 15 * 60 * 1000
	given := brokertest.Do[*kmsg.InitProducerIDResponse](
		w.conn,
		&kmsg.InitProducerIDRequest{
			Version:                  1,
			TransactionalID:          &id,
			TransactionTimeoutMillis: longestTimeout,
			ProducerID:               -1,
			ProducerEpoch:            -1,
		},
	)
	accepted(w.t, given.ErrorCode)
	added := brokertest.Do[*kmsg.AddPartitionsToTxnResponse](w.conn, &kmsg.AddPartitionsToTxnRequest{
		Version: 1, TransactionalID: id, ProducerID: given.ProducerID, ProducerEpoch: given.ProducerEpoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
	})
	accepted(w.t, added.Topics[0].Partitions[0].ErrorCode)
	return &producer{
		transaction: transaction{ID: id, Producer: given.ProducerID, Epoch: given.ProducerEpoch, Topic: p.Topic},
	}
}

func (w *writer) send(p *partition, from *producer, fate string, r storedRecord) {
	const transactional, lengthEnd, checksumAt, checksumEnd = 0x10, 12, 17, 21
	r.Fate = fate
	r = w.note(p, r)
	record := kmsg.Record{Key: r.Key, Value: r.Value}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := (&kmsg.RecordBatch{
		Magic:                2,
		Attributes:           transactional,
		FirstTimestamp:       r.Timestamp,
		MaxTimestamp:         r.Timestamp,
		PartitionLeaderEpoch: -1,
		ProducerID:           from.Producer,
		ProducerEpoch:        from.Epoch,
		FirstSequence:        from.sequence,
		NumRecords:           1,
		Records:              record.AppendTo(nil),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[lengthEnd-4:], uint32(len(batch)-lengthEnd))
	binary.BigEndian.PutUint32(batch[checksumAt:],
		crc32.Checksum(batch[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	from.Batch, from.BatchOffset, from.sequence = batch, r.Offset, from.sequence+1
	same(w.t, "the offset of a transactional record", from.sendBatch(w.t, w.conn), r.Offset)
}

func (x transaction) sendBatch(t *testing.T, conn *brokertest.Conn) (offset int64) {
	answer := brokertest.Do[*kmsg.ProduceResponse](conn, &kmsg.ProduceRequest{
		Version: 8, TransactionID: &x.ID, Acks: -1, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{
			{Topic: x.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: x.Batch}}},
		},
	}).Topics[0].Partitions[0]
	accepted(t, answer.ErrorCode)
	return answer.BaseOffset
}

func (x transaction) end(conn *brokertest.Conn, commit bool) error {
	return kerr.ErrorForCode(brokertest.Do[*kmsg.EndTxnResponse](
		conn,
		&kmsg.EndTxnRequest{
			Version:         1,
			TransactionalID: x.ID,
			ProducerID:      x.Producer,
			ProducerEpoch:   x.Epoch,
			Commit:          commit,
		},
	).ErrorCode)
}

// transact aborts one transaction and commits another.
func (w *writer) transact(p *partition, label string) {
	for _, fate := range []string{aborted, ""} {
		from := w.begin(label+" "+fate, p)
		w.send(p, from, fate, pair(label, "one"))
		w.send(p, from, fate, pair(label, "two"))
		ok(w.t, from.end(w.conn, fate != aborted))
		p.End++
		brokertest.Eventually(w.t, "the marker is written", func() bool {
			return offsetOf(w.t, p, w.admin.ListEndOffsets) == p.End
		})
	}
}

func (w *writer) leaveOpen(p *partition) *producer {
	from := w.begin("teller", p)
	w.send(p, from, open, pair("open", "in a segment"))
	from.Group, from.Pending = "tellers", committed{"events", 0, 9, "pending"}
	accepted(w.t, brokertest.Do[*kmsg.AddOffsetsToTxnResponse](w.conn, &kmsg.AddOffsetsToTxnRequest{
		Version: 1, TransactionalID: from.ID, ProducerID: from.Producer, ProducerEpoch: from.Epoch, Group: from.Group,
	}).ErrorCode)
	accepted(w.t, brokertest.Do[*kmsg.TxnOffsetCommitResponse](w.conn, &kmsg.TxnOffsetCommitRequest{
		Version:         1,
		TransactionalID: from.ID,
		ProducerID:      from.Producer,
		ProducerEpoch:   from.Epoch,
		Group:           from.Group,
		Generation:      -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: from.Pending.Topic,
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
				{Partition: from.Pending.Partition, Offset: from.Pending.Offset, Metadata: &from.Pending.Metadata},
			},
		}},
	}).Topics[0].Partitions[0].ErrorCode)
	w.Open = from.transaction
	return from
}
