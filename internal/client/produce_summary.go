package client

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recordio"
)

// Summary is what a first reading of a source found. It lets Produce refuse the whole source before it has sent any of
// it. It keeps only the records that a topic is likeliest to refuse.
type Summary struct {
	oldest, newest, largest, keyless, inHighestPartition *outgoing
	// leastBytes and mostBytes bound the uncompressed size of each partition's records. Those that name no partition
	// are counted under recordio.NoPartition.
	leastBytes, mostBytes map[int32]int64
}

// Summarize reads source to its end, and fails where Produce would fail to read it.
func Summarize(ctx context.Context, source recordio.Source, options ProduceOptions) (*Summary, error) {
	s := &Summary{leastBytes: map[int32]int64{}, mostBytes: map[int32]int64{}}
	began := time.Now().UnixMilli()
	err := source(ctx, func(in recordio.Input) error {
		// A line without a timestamp is timed anew when it is sent, so it must not age during a long first reading.
		if in.Timestamp >= began && in.Timestamp <= time.Now().UnixMilli() {
			in.Timestamp = -1
		}
		s.add(options.outgoing(in))
		return context.Cause(ctx)
	})
	return s, err
}

func (s *Summary) add(r outgoing) {
	if r.Timestamp >= 0 && (s.oldest == nil || r.Timestamp < s.oldest.Timestamp) {
		s.oldest = new(r)
	}
	if s.newest == nil || r.Timestamp > s.newest.Timestamp {
		s.newest = new(r)
	}
	if s.largest == nil || r.size > s.largest.size {
		s.largest = new(r)
	}
	if s.keyless == nil && r.Key == nil {
		s.keyless = new(r)
	}
	if s.inHighestPartition == nil || r.Partition > s.inHighestPartition.Partition {
		s.inHighestPartition = new(r)
	}
	// The limit keeps a file with absurd partition numbers from making the maps huge.
	if r.Partition < maxPartitions {
		s.leastBytes[r.Partition] += int64(len(r.Key) + len(r.Value))
		s.mostBytes[r.Partition] += int64(r.size)
	}
}

// maxPartitions is far above what any cluster allows in one topic.
const maxPartitions = 1_000_000

// Partitions returns how many partitions a topic needs for the records that name theirs, or 0 if none does.
func (s *Summary) Partitions() int {
	if s == nil || s.inHighestPartition == nil {
		return 0
	}
	return int(s.inHighestPartition.Partition) + 1
}

// check returns why the topic would not keep all of the source.
func (s *Summary) check(t *target) error {
	for _, r := range []*outgoing{s.inHighestPartition, s.oldest, s.newest, s.keyless, s.largest} {
		if r == nil {
			continue
		}
		if err := t.check(*r); err != nil {
			return err
		}
	}
	if t.options.Codec != record.None {
		return nil // The size of compressed records is known only once they are sent.
	}
	for partition, bytes := range s.leastBytes {
		if partition == recordio.NoPartition {
			bytes /= int64(t.partitions) // The fullest partition gets at least an even share.
		}
		if bytes > t.retentionBytes {
			return errors.New(t.overflow())
		}
	}
	return nil
}
