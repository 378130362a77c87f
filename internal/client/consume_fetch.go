package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
)

const (
	// fetchBytes is small because kgo decodes a whole fetch at once, at over 100 bytes of memory for each record.
	fetchBytes = 4 << 20
	// decompressBytes is how much may be decompressed between two polls, give or take one batch.
	decompressBytes = 32 << 20
	fetchWait       = 250 * time.Millisecond
	// probeAfter is how long a poll waits for records before the consumer asks the brokers why none come.
	probeAfter = time.Second
)

func (r *consumer) fetchOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchIsolationLevel(r.kgoIsolation),
		kgo.FetchMaxBytes(fetchBytes),
		kgo.FetchMaxPartitionBytes(fetchBytes),
		kgo.FetchMaxWait(fetchWait),
		kgo.DisableFetchSessions(),
		kgo.BrokerMaxReadBytes(maxResponseBytes),
		kgo.WithDecompressor(&r.decompressor),
		kgo.KeepControlRecords(),                    // A transaction's marker may be the last offset before the stop.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // kgo would skip deleted records without a word.
	}
}

// poll returns the partitions for which kgo has records or an error. It returns none if the brokers are well and have
// nothing to show, and fails once they have been unwell for the client's timeout.
func (r *consumer) poll(ctx context.Context) (fetched []kgo.FetchPartition, err error) {
	err = r.client.retryFor(ctx, r.client.timeout+probeAfter, func(ctx context.Context) error {
		r.kgo.AllowRebalance()
		limited, cancel := context.WithTimeout(ctx, r.pollWait())
		defer cancel()
		var groupErr error
		r.kgo.PollFetches(limited).EachPartition(func(f kgo.FetchTopicPartition) {
			if f.Topic == r.Topic {
				fetched = append(fetched, f.FetchPartition)
			} else {
				groupErr = cmp.Or(groupErr, r.lastingGroupError(f.Err))
			}
		})
		r.decompressor.used.Store(0)
		r.skipping = false
		if groupErr != nil || len(fetched) > 0 {
			return groupErr
		}
		return r.probe(ctx)
	})
	return fetched, err
}

func (r *consumer) pollWait() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.skipping:
		return time.Millisecond
	case r.next == nil:
		return fetchWait // An assignment with nothing to read does not end the poll, and should be noticed soon.
	}
	return probeAfter
}

// probe makes one fetch of its own, to learn two things that kgo keeps to itself. One is an error, which kgo would
// retry for ever. The other is that the next offsets hold nothing to show, because they were aborted or compacted
// away. If those are the last offsets before the stop, no record would ever tell the consumer that it has finished.
func (r *consumer) probe(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		// A rebalance may take minutes, so it is enough that the coordinator answers.
		_, err := r.client.fetchCommitted(ctx, r.Group)
		return err
	}
	answers, err := r.fetchDirectly(ctx, r.unfinished(), r.next)
	for _, answer := range answers {
		if refused := errorOf(answer.ErrorCode, nil); !errors.Is(refused, kerr.OffsetOutOfRange) {
			err = cmp.Or(err, refused)
		}
		p := answer.Partition
		if shown := min(r.firstShown(&answer), r.stop[p]); shown > r.next[p] {
			r.seek(p, shown)
			r.skipping = true
		}
	}
	return err
}

// fetchDirectly fetches once from each partition's leader, outside kgo's consumer and without waiting for records.
func (r *consumer) fetchDirectly(
	ctx context.Context, partitions []int32, offsets map[int32]int64,
) (answers []kmsg.FetchResponseTopicPartition, err error) {
	var mu sync.Mutex
	err = r.client.perLeader(ctx, r.Topic, partitions, func(leader int32, led []int32) error {
		response, err := r.fetchRequest(led, offsets).RequestWith(ctx, r.client.requests.Broker(int(leader)))
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, topic := range response.Topics {
			answers = append(answers, topic.Partitions...)
		}
		return errorOf(response.ErrorCode, nil)
	})
	return answers, err
}

func (r *consumer) fetchRequest(partitions []int32, offsets map[int32]int64) *kmsg.FetchRequest {
	topic := kmsg.FetchRequestTopic{Topic: r.Topic}
	for _, p := range partitions {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition = p
		wanted.FetchOffset = offsets[p]
		wanted.PartitionMaxBytes = batchBytes
		topic.Partitions = append(topic.Partitions, wanted)
	}
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = r.isolation
	request.MaxBytes = batchBytes
	request.Topics = []kmsg.FetchRequestTopic{topic}
	return request
}

// firstShown returns the offset of the first record in answer that a consumer sees, or else the offset after answer.
func (r *consumer) firstShown(answer *kmsg.FetchResponseTopicPartition) int64 {
	options := kgo.ProcessFetchPartitionOpts{Offset: r.next[answer.Partition], IsolationLevel: r.kgoIsolation}
	shown, after := kgo.ProcessFetchPartition(options, answer, &r.decompressor, nil)
	switch {
	case len(shown.Records) > 0:
		return shown.Records[0].Offset
	case shown.Err != nil:
		return options.Offset // kgo's own fetch meets the damage too, and reports it.
	}
	return after
}

// correctTimestamps mends the timestamps that kgo may have got wrong. kgo counts in nanoseconds, which overflow for a
// number that is too large for milliseconds, such as a producer's microseconds. The result is then not a whole
// millisecond after 1973, unless the number is a multiple of 2⁵⁸ away from one. Such records are fetched again.
func (r *consumer) correctTimestamps(ctx context.Context, p int32, records []*kgo.Record) error {
	const year1973 = 100_000_000_000
	var exact map[int64]int64
	for _, fetched := range records {
		if fetched.Timestamp.Nanosecond()%1e6 == 0 && fetched.Timestamp.UnixMilli() >= year1973 {
			continue
		}
		if _, known := exact[fetched.Offset]; !known {
			err := r.client.retry(ctx, func(ctx context.Context) (err error) {
				exact, err = r.fetchTimestamps(ctx, p, fetched.Offset)
				return err
			})
			if _, known := exact[fetched.Offset]; err != nil || !known {
				err = cmp.Or(err, errors.New("the record was removed while it was being read; try again"))
				return fmt.Errorf("partition %d: offset %d: %w", p, fetched.Offset, err)
			}
		}
		fetched.Timestamp = time.UnixMilli(exact[fetched.Offset])
	}
	return nil
}

// fetchTimestamps returns the timestamps of some records from an offset on, by their offsets.
func (r *consumer) fetchTimestamps(ctx context.Context, p int32, offset int64) (map[int64]int64, error) {
	answers, err := r.fetchDirectly(ctx, []int32{p}, map[int32]int64{p: offset})
	if err != nil || len(answers) == 0 {
		return nil, err
	}
	const enough = 1 << 18
	timestamps := map[int64]int64{}
	err = errorOf(answers[0].ErrorCode, nil)
	for data := answers[0].RecordBatches; err == nil && len(timestamps) < enough; {
		batch, rest, incomplete := record.Next(data)
		if incomplete != nil {
			break
		}
		err = cmp.Or(batch.Verify(), batch.Each(func(r record.Record) bool {
			timestamps[r.Offset] = r.Timestamp
			return true
		}))
		data = rest
	}
	return timestamps, err
}

var errDecompressLater = errors.New("enough has been decompressed for one poll")

// decompressor bounds the memory of a fetch, which may grow a thousandfold when kgo decompresses all of it at once.
// When it refuses a batch, kgo keeps the records before that batch and fetches the rest again.
type decompressor struct {
	codecs kgo.Decompressor
	// used counts the bytes since the last poll.
	used atomic.Int64
}

// Decompress implements kgo.Decompressor.
func (d *decompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.used.Load() > decompressBytes {
		return nil, errDecompressLater
	}
	out, err := d.codecs.Decompress(src, codec)
	d.used.Add(int64(len(out)))
	return out, err
}
