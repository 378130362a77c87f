package client

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/varvelog/varve/base/record"
)

// Survey is what a first reading of a source found. It lets Produce refuse the whole source before it has
// sent any of it. It keeps only the records that a topic is likeliest to refuse.
type Survey struct {
	oldest, newest, largest, keyless, inHighestPartition *outgoing
	// The records take between leastBytes and mostBytes uncompressed, by partition or under noPartition.
	leastBytes, mostBytes map[int32]int64
}

// TakeSurvey reads source to its end, and fails where Produce would fail to read it.
func TakeSurvey(ctx context.Context, source Source, options ProduceOptions) (*Survey, error) {
	s := &Survey{leastBytes: map[int32]int64{}, mostBytes: map[int32]int64{}}
	for began := time.Now().UnixMilli(); ctx.Err() == nil; {
		r, err := readOutgoing(source, options)
		if errors.Is(err, io.EOF) {
			return s, nil
		} else if err != nil {
			return nil, err
		}
		// A line without a timestamp is timed anew when it is sent, so it must not age during a long survey.
		if r.Timestamp >= began && r.Timestamp <= time.Now().UnixMilli() {
			r.Timestamp = -1
		}
		s.add(r)
	}
	return nil, context.Cause(ctx)
}

func (s *Survey) add(r outgoing) {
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
	if s.inHighestPartition == nil || r.partition > s.inHighestPartition.partition {
		s.inHighestPartition = new(r)
	}
	// No topic has so many partitions, and a file must not be able to fill the map.
	if r.partition < maxPartitions {
		s.leastBytes[r.partition] += int64(len(r.Key) + len(r.Value))
		s.mostBytes[r.partition] += int64(r.size)
	}
}

// maxPartitions is far above what any cluster allows in one topic.
const maxPartitions = 1_000_000

// Partitions returns how many partitions a topic needs for the records that name theirs, or 0 if none does.
func (s *Survey) Partitions() int {
	if s == nil || s.inHighestPartition == nil {
		return 0
	}
	return int(s.inHighestPartition.partition) + 1
}

// HasOlderThan reports whether a record's timestamp is before the given one, in epoch milliseconds.
func (s *Survey) HasOlderThan(timestamp int64) bool {
	return s.oldest != nil && s.oldest.Timestamp < timestamp
}

// MayExceed reports whether the records of one partition may take more than so many bytes.
func (s *Survey) MayExceed(limit int64) bool {
	for _, bytes := range s.mostBytes {
		if bytes > limit {
			return true
		}
	}
	return false
}

// check returns why the topic would not keep all of the source.
func (s *Survey) check(t *target, now time.Time) error {
	for _, r := range []*outgoing{s.inHighestPartition, s.oldest, s.newest, s.keyless, s.largest} {
		if r == nil {
			continue
		}
		if err := t.check(*r, now); err != nil {
			return err
		}
	}
	if t.options.Codec != record.None {
		return nil // The size of compressed records is known only once they are sent.
	}
	for partition, bytes := range s.leastBytes {
		if partition == noPartition {
			bytes /= int64(t.partitions) // The fullest partition gets at least an even share.
		}
		if bytes > t.retentionBytes {
			return errors.New(t.overflow())
		}
	}
	return nil
}
