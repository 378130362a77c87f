package wire

import (
	"encoding/binary"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// minReferencedChunk is the size below which a chunk of records is cheaper to copy than to write on its own.
const minReferencedChunk = 4 << 10

// emptyPartitionBytes is the most that a partition with no records takes in a response.
const emptyPartitionBytes = 42

// EncodeFetch is EncodeResponse for Fetch, except that it refers to the records instead of copying them, and writes no
// tagged fields. It calls records once for each partition, in order.
func EncodeFetch(correlationID int32, resp *kmsg.FetchResponse, records func() [][]byte) net.Buffers {
	w := gatherWriter{tail: responseHeader(correlationID, resp.IsFlexible()), flexible: resp.IsFlexible()}
	entries := len(resp.Topics)
	for i := range resp.Topics {
		entries += len(resp.Topics[i].Partitions)
	}
	w.tail = slices.Grow(w.tail, entries*emptyPartitionBytes)
	if resp.Version >= 1 {
		w.tail = kbin.AppendInt32(w.tail, resp.ThrottleMillis)
	}
	if resp.Version >= 7 {
		w.tail = kbin.AppendInt32(kbin.AppendInt16(w.tail, resp.ErrorCode), resp.SessionID)
	}
	w.length(len(resp.Topics))
	for _, topic := range resp.Topics {
		switch {
		case resp.Version >= 13:
			w.tail = kbin.AppendUuid(w.tail, topic.TopicID)
		case w.flexible:
			w.tail = kbin.AppendCompactString(w.tail, topic.Topic)
		default:
			w.tail = kbin.AppendString(w.tail, topic.Topic)
		}
		w.length(len(topic.Partitions))
		for i := range topic.Partitions {
			w.partition(resp.Version, &topic.Partitions[i], records())
		}
		w.tags()
	}
	w.tags()

	buffers, size := append(w.done, w.tail), 0
	for _, b := range buffers {
		size += len(b)
	}
	binary.BigEndian.PutUint32(buffers[0], uint32(size-4))
	return buffers
}

// gatherWriter builds a response as a list of buffers: those that are done, and a tail that is still growing.
type gatherWriter struct {
	done     net.Buffers
	tail     []byte
	flexible bool
}

// length writes the length of an array or of bytes. A length of -1 means null.
func (w *gatherWriter) length(n int) {
	if w.flexible {
		w.tail = kbin.AppendUvarint(w.tail, uint32(n+1))
	} else {
		w.tail = kbin.AppendInt32(w.tail, int32(n))
	}
}

func (w *gatherWriter) tags() {
	if w.flexible {
		w.tail = append(w.tail, 0)
	}
}

func (w *gatherWriter) partition(version int16, p *kmsg.FetchResponseTopicPartition, chunks [][]byte) {
	w.tail = kbin.AppendInt64(kbin.AppendInt16(kbin.AppendInt32(w.tail, p.Partition), p.ErrorCode), p.HighWatermark)
	if version >= 4 {
		w.tail = kbin.AppendInt64(w.tail, p.LastStableOffset)
		if version >= 5 {
			w.tail = kbin.AppendInt64(w.tail, p.LogStartOffset)
		}
		if p.AbortedTransactions == nil {
			w.length(-1)
		} else {
			w.length(len(p.AbortedTransactions))
		}
		for _, a := range p.AbortedTransactions {
			w.tail = kbin.AppendInt64(kbin.AppendInt64(w.tail, a.ProducerID), a.FirstOffset)
			w.tags()
		}
	}
	if version >= 11 {
		w.tail = kbin.AppendInt32(w.tail, p.PreferredReadReplica)
	}
	size := 0
	for _, chunk := range chunks {
		size += len(chunk)
	}
	// The records are never null, because librdkafka refuses that.
	w.length(size)
	for _, chunk := range chunks {
		if len(chunk) < minReferencedChunk {
			w.tail = append(w.tail, chunk...)
		} else {
			w.done, w.tail = append(w.done, w.tail, chunk), w.tail[len(w.tail):]
		}
	}
	w.tags()
}
