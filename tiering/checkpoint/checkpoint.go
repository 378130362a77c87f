// Package checkpoint moves closed hot segments into the bucket, and records them in Postgres. It knows nothing of live
// partitions or their locks: package tiering decides when to close a segment, and acts on the outcome.
//
// Writer.Store has the steps in their order.
package checkpoint

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	statementTimeout = 30 * time.Second
	trimTimeout      = time.Minute
	parallelPuts     = 4
)

// errRowChanged means that the partition has moved, or that an earlier checkpoint which was given up has landed.
var errRowChanged = errors.New("the partition's checkpoint in Postgres is not the one in memory")

// Segment is a closed hot segment: the batches that continue a partition's log in the bucket, and its state after them.
type Segment struct {
	Topic model.TopicID
	Index int32
	// OpenedAt is about when its first batch committed.
	OpenedAt, ClosedAt time.Time
	Extents            []hot.Extent
	Size               int64
	Expiry             topicconfig.Expiry
	// Open are the transactions that are open at the segment's end.
	Open []segment.OpenTransaction
	// Row is what Postgres will record. Of Row.Segment the caller sets only the partition, and Store sets the rest.
	Row model.PartitionCheckpoint

	// Wanted is asked just before the segment's upload, which is skipped if it reports false.
	Wanted func() bool
	// Recorded is called once the segment is part of the log.
	Recorded func()
	// Rejected is called if the partition's bytes cannot be had, or its state in memory can no longer be trusted.
	Rejected func(error)
}

// Writer stores the checkpoints of one session.
type Writer struct {
	Checkpoints metadata.CheckpointStore
	Garbage     metadata.GarbageStore
	Segments    segment.Writer
	Catalog     *catalog.Writer
	Binding     *binding.Checker
	// Trim deletes from the journal what checkpoints have made needless.
	Trim func(context.Context) error
	// Failed calls are reported to these.
	PostgresState, BucketState *outage.Reporter
	Progress                   Progress

	// verifying lets one segment be verified at a time, so that a checkpoint takes only one core from producers.
	verifying sync.Mutex
}

// Store uploads the segments, which must be sorted by topic and partition. It records each object as soon as it is in
// the bucket, so a large checkpoint makes room for producers as it goes, and one that is interrupted keeps what it has
// done. After an error, a segment that was neither recorded nor rejected may or may not be part of the log. The session
// must end on model.ErrFenced or binding.ErrMismatch.
//
// It spreads its work over time (pace.go), except while urgent reports true.
func (w *Writer) Store(ctx context.Context, segments []*Segment, urgent func() bool) error {
	if segments = stillWanted(segments); len(segments) == 0 {
		return nil
	}
	err := w.Catalog.BeforeCheckpoint(ctx)
	if err == nil {
		err = w.Binding.BeforeCheckpoint(ctx)
	}
	if err != nil {
		w.BucketState.Failed(err)
		return err
	}
	pace := newPace(segments, urgent)
	// A failure lets the uploads in flight finish, but no more begin.
	g, failed := errgroup.WithContext(ctx)
	g.SetLimit(parallelPuts)
	for _, group := range groupByObject(segments) {
		g.Go(func() error {
			if err := failed.Err(); err != nil {
				return err
			}
			return w.storeObject(ctx, stillWanted(group), pace)
		})
	}
	return g.Wait()
}

func stillWanted(segments []*Segment) []*Segment {
	return slices.DeleteFunc(slices.Clone(segments), func(s *Segment) bool { return !s.Wanted() })
}

// storeObject puts the segments in one data object, and records them in one transaction.
func (w *Writer) storeObject(ctx context.Context, segments []*Segment, pace pace) error {
	reading := func(bytes int) {
		pace.awaitRead(ctx, bytes)
		w.Progress.note()
	}
	object, segments, err := w.upload(ctx, segments, reading)
	if err != nil || len(segments) == 0 {
		return err
	}
	rows := make([]model.PartitionCheckpoint, len(segments))
	for i, s := range segments {
		rows[i] = s.Row
	}
	var recorded map[int64]bool
	err = metadata.RepeatUntilKnown(ctx, w.PostgresState, statementTimeout, func(ctx context.Context) (err error) {
		recorded, err = w.Checkpoints.Record(ctx, []model.Object{object}, rows)
		return err
	})
	if err != nil {
		return err
	}
	for _, s := range segments {
		if recorded[s.Row.Partition] {
			s.Recorded()
		} else {
			s.Rejected(errRowChanged)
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
	err := w.Trim(ctx)
	if err != nil {
		w.PostgresState.Failed(err)
	}
	return err
}
