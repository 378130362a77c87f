// Package checkpoint moves closed hot segments into the bucket, and records them in Postgres. It knows nothing of live
// partitions or their locks: package tiering decides when to close a segment, and acts on the outcome.
//
// Writer.Store has the steps in their order.
package checkpoint

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	statementTimeout = 30 * time.Second
	trimTimeout      = time.Minute
)

// errRowChanged means that the partition has moved, or that an earlier checkpoint which was given up has landed.
var errRowChanged = errors.New("the partition's checkpoint in Postgres is not the one in memory")

// Segment is a closed hot segment: the batches that continue a partition's log in the bucket, and its state after them.
type Segment struct {
	Topic    model.TopicID
	Index    int32
	ClosedAt time.Time
	Extents  []hot.Extent
	Size     int64
	// Open are the transactions that are open at the segment's end.
	Open []segment.OpenTransaction
	// Row is what Postgres will record. Of Row.Segment the caller sets only the partition, and Store sets the rest.
	Row model.PartitionCheckpoint

	// Recorded is set by Store once the segment is part of the log.
	Recorded bool
	// Rejected is set by Store if the partition's bytes on disk or its state in memory can no longer be trusted.
	Rejected error
}

// Writer stores the checkpoints of one session.
type Writer struct {
	Checkpoints metadata.CheckpointStore
	Journal     metadata.JournalStore
	Garbage     metadata.GarbageStore
	Segments    segment.Writer
	Catalog     *catalog.Writer
	Binding     *binding.Checker
	// Failed calls are reported to these.
	PostgresState, BucketState *outage.Reporter
}

// Store uploads the segments, records them in one transaction, and sets the outcome in each. After an error, a segment
// with no outcome may or may not have been recorded. The session must end on model.ErrFenced or binding.ErrMismatch.
func (w *Writer) Store(ctx context.Context, segments []*Segment) error {
	if len(segments) == 0 {
		return nil
	}
	err := w.Catalog.BeforeCheckpoint(ctx)
	if err == nil {
		err = w.Binding.BeforeCheckpoint(ctx)
	}
	var objects []model.Object
	if err == nil {
		objects, err = w.upload(ctx, segments)
	}
	if err != nil {
		w.BucketState.Failed(err)
		return err
	}
	w.BucketState.Worked()
	return w.record(ctx, objects, accepted(segments))
}

// accepted returns the segments that have not been rejected.
func accepted(segments []*Segment) []*Segment {
	return slices.DeleteFunc(slices.Clone(segments), func(s *Segment) bool { return s.Rejected != nil })
}

func (w *Writer) record(ctx context.Context, objects []model.Object, segments []*Segment) error {
	if len(segments) == 0 {
		return nil
	}
	rows := make([]model.PartitionCheckpoint, len(segments))
	for i, s := range segments {
		rows[i] = s.Row
	}
	var recorded map[int64]bool
	err := metadata.RepeatUntilKnown(ctx, w.PostgresState, statementTimeout, func(ctx context.Context) (err error) {
		recorded, err = w.Checkpoints.Record(ctx, objects, rows)
		return err
	})
	if err != nil {
		return err
	}
	for _, s := range segments {
		if s.Recorded = recorded[s.Row.Partition]; !s.Recorded {
			s.Rejected = errRowChanged
		}
	}
	return nil
}

// MayArchiveProducers reports whether a checkpoint may put producers in an archive, which older brokers cannot read.
func (w *Writer) MayArchiveProducers(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	may, err := w.Checkpoints.MayArchiveProducers(ctx)
	if err != nil {
		w.PostgresState.Failed(err)
	}
	return may, err
}

// TrimJournal deletes the journal rows whose batches are all in segments.
func (w *Writer) TrimJournal(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, trimTimeout)
	defer cancel()
	err := w.Journal.Trim(ctx)
	if err != nil {
		w.PostgresState.Failed(err)
	}
	return err
}
