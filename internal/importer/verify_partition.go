package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
)

// mostTraced bounds the keys that one comparison keeps, to about 40 MB.
const mostTraced = 1 << 20

// difference is how a copy differs from its original.
type difference string

func (d difference) Error() string { return string(d) }

func differs(format string, args ...any) error { return difference(fmt.Sprintf(format, args...)) }

// comparison compares the offsets [from, to) of one partition.
//
// A record that only the copy has is no difference if the source's compaction explains it: it is a marker, a tombstone
// or aborted, or a later record has its key. Otherwise the source has deleted that key by a tombstone which came and
// went while the copy was behind, and the copy would bring the key back.
type comparison struct {
	model.TopicPartition
	topic     *topic
	compacted bool
	from, to  int64

	// unexplained has, by the hash of its key, the offset of each record that only the copy has and that no later one
	// has replaced so far. untraced counts those for which there was no room.
	unexplained                   map[uint64]int64
	same, compactedAway, untraced int64
}

// run returns the first difference as an error.
func (c *comparison) run(ctx context.Context, source, here *reader) error {
	c.unexplained = map[uint64]int64{}
	for c.from < c.to {
		source.seek(c.from, c.to)
		here.seek(c.from, c.to)
		err := c.merge(ctx, source, here)
		moved, isMoved := errors.AsType[startMoved](err)
		if !isMoved {
			return err
		}
		// Retention has overtaken the comparison, and may have taken the records that would explain the others.
		c.from = int64(moved)
		clear(c.unexplained)
	}
	return nil
}

func (c *comparison) merge(ctx context.Context, source, here *reader) error {
	for {
		theirs, err := source.peek(ctx)
		if err != nil {
			return err
		}
		ours, err := here.peek(ctx)
		switch {
		case err != nil:
			return err
		case theirs.Batch == nil && ours.Batch == nil:
			return c.explainRest(ctx, source)
		case theirs.Batch == nil || ours.Batch != nil && ours.EndOffset() <= theirs.BaseOffset():
			theirs = readBatch{}
			here.pop()
		case ours.Batch == nil || theirs.EndOffset() <= ours.BaseOffset():
			ours = readBatch{}
			source.pop()
		default:
			source.pop()
			here.pop()
		}
		if err := c.compare(theirs.Batch, ours); err != nil {
			return err
		}
	}
}

// compare takes in two batches at the same place, or one where the other side has none.
func (c *comparison) compare(theirs record.Batch, ours readBatch) error {
	if bytes.Equal(theirs, ours.Batch) && len(c.unexplained) == 0 && ours.BaseOffset() >= c.from {
		c.same += int64(ours.Count())
		return nil
	}
	d, err := compareBatches(theirs, ours.Batch)
	if err != nil {
		return err
	}
	if d.changed >= 0 {
		return differs("the records at offset %d differ", d.changed)
	}
	for _, r := range d.onlyTheirs {
		if r.offset < c.from {
			continue
		}
		// Nothing is compacted here before the promotion.
		if !c.compacted || !c.topic.promoted() {
			return differs("the copy lacks the record at offset %d", r.offset)
		}
		c.compactedAway++
	}
	for _, r := range d.ours {
		onlyOurs := len(d.onlyOurs) > 0 && d.onlyOurs[0] == r
		if onlyOurs {
			d.onlyOurs = d.onlyOurs[1:]
		}
		if err := c.count(r, onlyOurs, ours.hidden); err != nil {
			return err
		}
	}
	return nil
}

// count takes in one record of the copy.
func (c *comparison) count(r digest, onlyOurs, hidden bool) error {
	switch {
	case r.offset < c.from:
		return nil
	case !onlyOurs:
		c.same++
	case !c.compacted:
		return differs("the source lacks the record at offset %d", r.offset)
	default:
		c.compactedAway++
	}
	if hidden || !r.hasKey {
		return nil
	}
	delete(c.unexplained, r.key)
	if onlyOurs && !r.tombstone {
		if len(c.unexplained) < mostTraced {
			c.unexplained[r.key] = r.offset
		} else {
			c.untraced++
		}
	}
	return nil
}

// explainRest looks for the unexplained keys in what the source has beyond the copy.
func (c *comparison) explainRest(ctx context.Context, source *reader) error {
	for source.seek(c.to, math.MaxInt64); len(c.unexplained) > 0; source.pop() {
		next, err := source.peek(ctx)
		if err != nil {
			return err
		}
		if next.Batch == nil {
			first := slices.Min(slices.Collect(maps.Values(c.unexplained)))
			return differs("the source has deleted the key of the record at offset %d, and the copy lacks the "+
				"tombstone (%d such keys); %s", first, len(c.unexplained), copyAgain)
		}
		digests, err := digestsOf(next.Batch)
		if err != nil {
			return atSource(err)
		}
		for _, r := range digests {
			delete(c.unexplained, r.key)
		}
	}
	return nil
}
