package inspect

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/model"
)

const (
	fetchBytes = 256 << 10
	// fetchTimeout ends before the leader's own wait for the bucket does, so that an answer with no records means that
	// there are none.
	fetchTimeout = api.StorageTimeout - time.Second

	// These values are defined by Kafka's protocol.
	readCommitted, latestOffset, noEpoch = 1, -1, -1
)

// PartitionReader reads a partition from its leader, as a consumer at read_committed does.
type PartitionReader struct {
	client *Client
	topic  string
	model.Partition
	// Start is the log start offset and End the last stable offset, as they were when the reader was opened.
	Start, End int64
	// Unstable counts the offsets from End on, which an open transaction holds back.
	Unstable int64
}

// OpenPartition returns a reader, if the principal may read the topic.
func (c *Client) OpenPartition(ctx context.Context, topic *model.Topic, index int32) (*PartitionReader, error) {
	if !api.HasPartition(topic, index) {
		return nil, ErrUnknown
	}
	r := &PartitionReader{client: c, topic: topic.Name, Partition: topic.Partitions[index]}
	end, err := r.listOffset(ctx, latestOffset)
	if err != nil {
		return nil, err
	}
	p, _, err := r.fetch(ctx, end, 1)
	r.Start, r.End = p.LogStartOffset, max(p.LogStartOffset, p.LastStableOffset)
	r.Unstable = max(0, p.HighWatermark-r.End)
	return r, err
}

// OffsetAt returns the first offset whose record is at or after a time, or else End.
func (r *PartitionReader) OffsetAt(ctx context.Context, at time.Time) (int64, error) {
	offset, err := r.listOffset(ctx, max(0, at.UnixMilli()))
	if offset < 0 {
		offset = r.End
	}
	return min(max(offset, r.Start), r.End), err
}

func (r *PartitionReader) listOffset(ctx context.Context, timestamp int64) (int64, error) {
	resp, err := send[*kmsg.ListOffsetsResponse](ctx, r.client, r.Leader, &kmsg.ListOffsetsRequest{
		Version: 7, ReplicaID: -1, IsolationLevel: readCommitted,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: r.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: r.Index, CurrentLeaderEpoch: noEpoch, Timestamp: timestamp},
		}}},
	})
	if err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.Offset, errorFor(answer.ErrorCode)
}

func (r *PartitionReader) fetch(
	ctx context.Context, offset int64, maxBytes int32,
) (_ kmsg.FetchResponseTopicPartition, throttled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = r.Index, max(offset, r.LogStart), maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.IsolationLevel = 12, maxBytes, readCommitted
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	resp, err := send[*kmsg.FetchResponse](ctx, r.client, r.Leader, req)
	if err != nil {
		return kmsg.FetchResponseTopicPartition{}, false, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer, resp.ThrottleMillis > 0, errorFor(answer.ErrorCode)
}

// Fetched is the result of one fetch. It covers the offsets from Base up to Next, which include the one asked for.
type Fetched struct {
	Base, Next int64
	// Batches leave out markers and aborted transactions.
	Batches []record.Batch
	// Bytes is the size of all that was fetched, including what Batches leave out.
	Bytes int
}

// Fetch returns about 256 KiB from an offset below End on, and at least one batch.
func (r *PartitionReader) Fetch(ctx context.Context, offset int64) (Fetched, error) {
	p, throttled, err := r.fetch(ctx, offset, fetchBytes)
	if err == nil && throttled && len(p.RecordBatches) == 0 {
		err = ErrThrottled
	}
	fetched := Fetched{Base: offset, Next: r.End, Bytes: len(p.RecordBatches)}
	var aborts record.AbortFilter
	for _, a := range p.AbortedTransactions {
		aborts.Add(a.ProducerID, a.FirstOffset)
	}
	for rest := p.RecordBatches; err == nil && len(rest) > 0; {
		var batch record.Batch
		if batch, rest, err = record.Next(rest); err != nil {
			break
		}
		fetched.Base, fetched.Next = min(fetched.Base, batch.BaseOffset()), batch.EndOffset()
		var hidden bool
		if hidden, err = aborts.Hides(batch); !hidden {
			fetched.Batches = append(fetched.Batches, batch)
		}
	}
	return fetched, err
}
