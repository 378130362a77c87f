package importer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// emptyFetchesForGap is how many fetches in a row must find nothing below the source's end, before the offsets up to it
// count as compacted away. A broker that cannot read for a moment may answer in the same way.
const emptyFetchesForGap = 4

// stopError is why a partition cannot be copied any further.
type stopError string

func (e stopError) Error() string { return string(e) }

// passing is an error that time may cure.
type passing struct{ error }

var (
	// errLater and errContended are no failures. They only pause a partition.
	errLater     = errors.New("there is nothing to copy yet")
	errContended = errors.New("another importer has appended")

	errAdopting = passing{errors.New("the brokers have not taken over the empty topic yet")}
	errBehind   = passing{errors.New("the source's partition ends before its copy does")}
	errNoBatch  = passing{errors.New("it sends no records, although its partition goes on")}
	errMoved    = passing{errors.New("the source's partition has changed while it was being read")}
)

// isFinal reports whether neither time nor a survey can cure an error.
func isFinal(err error) bool {
	_, passes := errors.AsType[passing](err)
	return !passes && !client.Transient(err) &&
		!errors.Is(err, importapi.ErrNotImporting) && !errors.Is(err, importapi.ErrStopped)
}

// cursor is how far one partition has been copied. All of it can be learned again from the two clusters.
type cursor struct {
	model.TopicPartition
	topic        *followed
	source, here client.Span
	// last is the header of the last batch here, or nil if that is not known.
	last record.Batch
	// checked says that the source's log has been seen to go on from the copy, under the leader of checkedEpoch.
	checked      bool
	checkedEpoch int32
	// sawEmpty says that the source's partition has been seen before its first record.
	sawEmpty bool
	// maySkip lets the next append pass over records that the source has deleted.
	maySkip bool
	// emptyFetches counts the fetches in a row that have found nothing below emptyUntil.
	emptyFetches int
	emptyUntil   int64
}

// checkedUnder reports whether the check still holds. A log is truncated only when its leader's epoch changes.
func (c *cursor) checkedUnder(epoch int32) bool { return c.checked && c.checkedEpoch == epoch }

// isNew reports whether the copy has yet to begin, which it may do wherever the source starts.
func (c *cursor) isNew() bool { return c.here.End == 0 && !c.sawEmpty }

func (c *cursor) mayPassDeleted() bool { return c.isNew() || c.maySkip || c.topic.purged() }

// nextOffset is where to read the source.
func (c *cursor) nextOffset() int64 {
	if c.mayPassDeleted() {
		return max(c.here.End, c.source.Start)
	}
	return c.here.End
}

// chunk is one append.
type chunk struct {
	importapi.AppendPartition
	// last is the header of the last batch, or nil.
	last record.Batch
	// skipped names the deleted offsets that the append passes over, unless they precede the copy's beginning.
	skipped string
}

// take returns what to append for the answer to a fetch at nextOffset, or nil if there is nothing. alone says that the
// fetch was for no other partition, and passedOver that others have used up its bytes.
func (c *cursor) take(answer client.Fetched, alone, passedOver bool) (*chunk, error) {
	from := c.nextOffset()
	if c.source = answer.Span; answer.End < from {
		// A new leader's high watermark may be behind for a moment. A truncated log gives an error instead.
		return nil, errBehind
	}
	next := &chunk{AppendPartition: importapi.AppendPartition{Partition: c.Partition, From: c.here.End, End: from}}
	if from > c.here.End && !c.isNew() {
		next.skipped = offsets(c.here.End, from)
	}
	batches, last, err := wholeBatches(answer.Data, c.here.End, from)
	switch {
	case last != nil:
		next.Batches, next.End, next.last = batches, last.EndOffset(), slices.Clone(last[:record.HeaderSize])
		c.emptyFetches = 0
	case err != nil:
		return nil, err
	case answer.End == from:
		c.emptyFetches, c.sawEmpty = 0, c.sawEmpty || from == 0
	case passedOver || len(answer.Data) > 0 && !alone:
		// The source's start may lie within a batch, so the copy must not be taken there without that batch.
		return nil, nil
	case answer.Throttled:
		return nil, errLater
	default:
		if next.End, err = c.gapEnd(answer); err != nil {
			return nil, err
		}
	}
	if next.LogStart = min(answer.Start, next.End); next.End == c.here.End && next.LogStart <= c.here.Start {
		return nil, nil
	}
	return next, nil
}

// gapEnd counts a fetch that has found nothing below the source's end. It returns the end of that gap once it is sure
// of it. The copier fetches such a partition alone, so that no other can be the cause.
func (c *cursor) gapEnd(answer client.Fetched) (int64, error) {
	if c.emptyFetches++; c.emptyFetches == 1 {
		c.emptyUntil = answer.End
	}
	switch {
	case c.emptyFetches < emptyFetchesForGap:
		return 0, errLater
	case !c.topic.config.Compact || len(answer.Data) > 0:
		return 0, atSource(errNoBatch)
	}
	c.emptyFetches = 0
	return min(c.emptyUntil, answer.End), nil
}

// wholeBatches returns the batches at the front of a fetch from offset from, and the last of them. They stop before one
// that is cut short. If they stop before one that cannot follow a copy which ends at end, the error says why.
func wholeBatches(data []byte, end, from int64) (batches []byte, last record.Batch, err error) {
	// Every record format has its number at the same place.
	const formatAt, format = 16, 2
	rest := data
	for len(rest) > formatAt {
		if rest[formatAt] < format {
			err = stopError(fmt.Sprintf("the records from offset %d on are in format %d, from before Kafka 0.11, "+
				"which Varve does not store; once the source has deleted them, go on with --resume",
				max(from, end), rest[formatAt]))
			break
		}
		batch, after, incomplete := record.Next(rest)
		if incomplete != nil {
			break
		}
		if batch.BaseOffset() < end {
			err = diverged(end - 1)
			break
		}
		last, rest, end = batch, after, batch.EndOffset()
	}
	return data[:len(data)-len(rest)], last, err
}

// mayMissTombstones reports whether a copy that goes on with a chunk, which may be nil, is so far behind that the
// source's compaction can have dropped the tombstones of records which the copy has.
func (c *cursor) mayMissTombstones(next *chunk, now time.Time) bool {
	config := c.topic.config
	return config.Compact && c.here.Start < c.here.End && next != nil && next.last != nil &&
		now.UnixMilli()-record.Batch(next.Batches).MaxTimestamp() > config.DeleteRetentionMs
}

// advance moves the cursor past a chunk that has been stored.
func (c *cursor) advance(stored *chunk) {
	if stored.End > c.here.End {
		c.last, c.maySkip = stored.last, false
	}
	c.here = client.Span{Start: max(c.here.Start, stored.LogStart), End: stored.End}
}

// offsets names the offsets [from, to).
func offsets(from, to int64) string {
	if to == from+1 {
		return fmt.Sprintf("offset %d", from)
	}
	return fmt.Sprintf("offsets %d to %d", from, to-1)
}
