package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/quantity"
)

// Kafka's isolation levels, and the timestamps that stand for the two ends of a log.
const (
	readUncommitted int8  = 0
	readCommitted   int8  = 1
	latest          int64 = -1
	earliest        int64 = -2
)

// Position is a place in any partition. The zero value is the start.
type Position struct {
	kind  positionKind
	value int64
}

type positionKind int

const (
	atStart positionKind = iota
	atEnd
	atOffset
	atTime
)

// AtOffset returns the position of an offset. A negative one counts back from the end.
func AtOffset(offset int64) Position { return Position{atOffset, offset} }

// ParsePosition reads "start", "end" or a time.
func ParsePosition(text string, now time.Time) (Position, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "start", "beginning", "earliest":
		return Position{kind: atStart}, nil
	case "end", "latest":
		return Position{kind: atEnd}, nil
	}
	at, err := quantity.ParseTime(text, now)
	if err != nil {
		return Position{}, fmt.Errorf("give start, end or a time (an offset goes in --offset): %w", err)
	}
	return Position{atTime, max(at.UnixMilli(), 0)}, nil
}

// IsEnd reports whether p is the end, where there is nothing to read until new records come.
func (p Position) IsEnd() bool { return p.kind == atEnd }

// Span is the offsets [Start, End) that a partition holds.
type Span struct{ Start, End int64 }

// Spans returns what each partition of a topic holds, up to its high watermark.
func (c *Client) Spans(ctx context.Context, topic string) (map[int32]Span, error) {
	partitions, err := c.partitions(ctx, topic)
	if err != nil {
		return nil, err
	}
	return c.spans(ctx, topic, partitions, readUncommitted)
}

func (c *Client) spans(ctx context.Context, topic string, partitions []int32, isolation int8) (map[int32]Span, error) {
	starts, err := c.listOffsets(ctx, topic, partitions, earliest, isolation)
	if err != nil {
		return nil, err
	}
	ends, err := c.listOffsets(ctx, topic, partitions, latest, isolation)
	if err != nil {
		return nil, err
	}
	spans := make(map[int32]Span, len(partitions))
	for _, p := range partitions {
		spans[p] = Span{starts[p], ends[p]}
	}
	return spans, nil
}

// resolve turns a position into an offset within each partition's span.
func (c *Client) resolve(
	ctx context.Context, topic string, spans map[int32]Span, at Position, isolation int8,
) (offsets map[int32]int64, err error) {
	partitions := sortedKeys(spans)
	offsets = make(map[int32]int64, len(spans))
	if at.kind == atTime {
		if offsets, err = c.listOffsets(ctx, topic, partitions, at.value, isolation); err != nil {
			return nil, err
		}
		if err := c.warnOfDeleted(ctx, topic, spans, at.value, offsets, isolation); err != nil {
			return nil, err
		}
	}
	for _, p := range partitions {
		s := spans[p]
		switch {
		case at.kind == atStart:
			offsets[p] = s.Start
		case at.kind == atEnd, at.kind == atTime && offsets[p] < 0:
			offsets[p] = s.End
		case at.kind == atTime:
		case at.value < 0:
			offsets[p] = c.skipDeleted(topic, p, max(s.End+at.value, 0), s.Start)
		case at.value > s.End:
			return nil, fmt.Errorf("partition %d of %q ends at offset %d, before %d; "+
				"give a lower --offset, or choose a --partition", p, topic, s.End, at.value)
		default:
			offsets[p] = c.skipDeleted(topic, p, at.value, s.Start)
		}
	}
	return offsets, nil
}

// warnOfDeleted says which partitions may have lost records with a timestamp of from or later, given the offsets
// that a seek to that time found. The times of deleted records are not known. They are suspected when the seek has
// found the first record that is left, and when from is beyond the topic's retention.
func (c *Client) warnOfDeleted(
	ctx context.Context, topic string, spans map[int32]Span, from int64, found map[int32]int64, isolation int8,
) error {
	shortened := slices.DeleteFunc(sortedKeys(spans), func(p int32) bool { return spans[p].Start == 0 })
	if len(shortened) == 0 {
		return nil
	}
	// Compaction and transactions leave offsets without a record, so the first record need not be at the start.
	first, err := c.listOffsets(ctx, topic, shortened, 0, isolation)
	if err != nil {
		return err
	}
	rules, err := c.rules(ctx, topic)
	if err != nil {
		return err
	}
	beyondRetention := time.Now().UnixMilli()-from > rules.retention
	for _, p := range shortened {
		if beyondRetention || found[p] == first[p] {
			c.notifyf("Warning: offsets 0 to %d of %q partition %d have been deleted, and may have held records "+
				"from %s on.", spans[p].Start-1, topic, p, time.UnixMilli(from).UTC().Format(time.RFC3339))
		}
	}
	return nil
}

// skipDeleted returns offset, or the partition's start if that is later. It tells the user what is skipped.
func (c *Client) skipDeleted(topic string, partition int32, offset, start int64) int64 {
	if offset < start {
		c.notifyf("offsets %d to %d of %q partition %d have been deleted; going on from %d",
			offset, start-1, topic, partition, start)
	}
	return max(offset, start)
}

// listOffsets returns each partition's first offset at or after a timestamp.
func (c *Client) listOffsets(
	ctx context.Context, topic string, partitions []int32, timestamp int64, isolation int8,
) (map[int32]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic}}
	for _, p := range partitions {
		wanted := kmsg.NewListOffsetsRequestTopicPartition()
		wanted.Partition = p
		wanted.Timestamp = timestamp
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	offsets := make(map[int32]int64, len(partitions))
	err := c.retry(ctx, func(ctx context.Context) error {
		// A topic that has been deleted is noticed here. The request's own error for it would be retried.
		if _, err := c.leaders(ctx, topic); err != nil || len(partitions) == 0 {
			return err
		}
		response, err := request.RequestWith(ctx, c.requests)
		if err != nil {
			return err
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				offsets[p.Partition] = p.Offset
				err = cmp.Or(err, errorOf(p.ErrorCode, nil))
			}
		}
		return err
	})
	return offsets, failure("list the offsets of", topic, err)
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
