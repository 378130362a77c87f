package importer

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// readBytes is the most that a reader fetches at once.
const readBytes = 4 << 20

// startMoved is the error of a read from below a log's start, which it holds.
type startMoved int64

func (s startMoved) Error() string { return fmt.Sprintf("the log starts at offset %d", int64(s)) }

// readBatch is a batch, and whether a consumer at read_committed is kept from seeing it.
type readBatch struct {
	record.Batch
	hidden bool
}

// reader reads one partition of one cluster in order. It leaves out batches that have no records.
type reader struct {
	model.TopicPartition
	cluster  *client.Client
	link     *client.Link
	layout   client.Layout
	maxBytes int
	// findAborted has aborted batches marked as hidden, and not only markers.
	findAborted bool
	blame       func(error) error
	fetched     func(ctx context.Context, bytes int, offsets int64) error

	next, to int64
	// stableEnd is as of the last fetch.
	stableEnd int64
	batches   []readBatch
}

// seek has the reader give the offsets [from, to). It stops earlier at the end that it first sees.
func (r *reader) seek(from, to int64) {
	r.next, r.to, r.stableEnd, r.batches = from, to, math.MaxInt64, nil
}

// peek returns the next batch, or none at the end.
func (r *reader) peek(ctx context.Context) (readBatch, error) {
	for empty := 0; len(r.batches) == 0; {
		if r.next >= r.to {
			return readBatch{}, nil
		}
		if empty == emptyFetchesForGap {
			r.to = r.next
			return readBatch{}, r.blame(mayEndInGap(ctx, r.link))
		}
		// Only a gap may be left below the stable end, and a fetch at read_committed never gets past that.
		from, committed := r.next, r.findAborted && r.next < r.stableEnd && empty < emptyFetchesForGap-1
		answer, err := r.fetch(ctx, committed)
		if err == nil && answer.Answered {
			err = r.take(answer)
		}
		if err == nil {
			err = r.fetched(ctx, len(answer.Data), r.next-from)
		}
		if err != nil {
			return readBatch{}, r.blame(err)
		}
		if r.next > from {
			empty = 0
		} else if answer.Answered && !answer.Throttled {
			empty++
		}
	}
	return r.batches[0], nil
}

func (r *reader) pop() { r.batches = r.batches[1:] }

// fetch asks with the layout that it has, and after an error with new ones.
func (r *reader) fetch(ctx context.Context, committed bool) (answer client.Fetched, err error) {
	attempt := func(ctx context.Context, layout client.Layout) error {
		r.layout = layout
		from := []client.FetchFrom{{TopicPartition: r.TopicPartition, Offset: r.next}}
		request := client.Fetch{Layout: layout, From: from, MaxBytes: r.maxBytes, Wait: true, Committed: committed}
		answer = r.link.Fetch(ctx, request)[0]
		return answer.Err
	}
	if err = attempt(ctx, r.layout); err != nil && client.Transient(err) {
		err = r.cluster.WithLayout(ctx, attempt)
	}
	if !errors.Is(err, client.ErrOutOfRange) {
		return answer, err
	}
	held, err := r.cluster.SpansOf(ctx, []model.TopicPartition{r.TopicPartition})
	if start := held[r.TopicPartition].Start; err == nil && start > r.next {
		return answer, startMoved(start)
	} else if err == nil {
		err = differs("one side no longer reaches offset %d", r.next)
	}
	return answer, err
}

func (r *reader) take(answer client.Fetched) error {
	r.to, r.stableEnd = min(r.to, answer.End), answer.StableEnd
	var aborts record.AbortFilter
	for _, aborted := range answer.Aborted {
		aborts.Add(aborted.ProducerID, aborted.FirstOffset)
	}
	data, last, err := wholeBatches(answer.Data, 0, r.next)
	if last == nil && err != nil {
		return difference(err.Error())
	}
	for batch := range record.Batches(data) {
		if r.next = max(r.next, batch.EndOffset()); batch.Count() == 0 || batch.BaseOffset() >= r.to {
			continue
		}
		hidden, err := aborts.Hides(batch)
		if err != nil {
			return err
		}
		r.batches = append(r.batches, readBatch{Batch: batch, hidden: hidden})
	}
	return nil
}
