package tiering

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// parallelSeeks is how many partitions' hot segments one call searches at once.
const parallelSeeks = 16

// Seek is a search for the record with the lowest offset whose timestamp is at least Timestamp.
type Seek struct {
	Partition     *Partition
	Timestamp     int64
	CommittedOnly bool
	// Log.Seek sets these.
	Stamp segment.Stamp
	Found bool
	Err   error
}

// Seek answers searches in any number of partitions, which share their statements and GETs.
func (l *Log) Seek(ctx context.Context, seeks ...*Seek) {
	snapshots, tiered := make([]snapshot, len(seeks)), make([]cold.Seek, len(seeks))
	var inBucket []*cold.Seek
	for i, seek := range seeks {
		s, err := seek.Partition.snapshot()
		if snapshots[i], seek.Err = s, err; err == nil && s.LogStart < s.tieredEnd {
			tiered[i].Partition, tiered[i].Offset, tiered[i].Timestamp = seek.Partition.ID(), s.LogStart, seek.Timestamp
			inBucket = append(inBucket, &tiered[i])
		}
	}
	l.cold.FirstSince(ctx, inBucket...)
	var rest errgroup.Group
	rest.SetLimit(parallelSeeks)
	for i, seek := range seeks {
		if seek.Err == nil {
			rest.Go(func() error {
				seek.finish(ctx, snapshots[i], &tiered[i])
				return nil
			})
		}
	}
	_ = rest.Wait() // Each seek has its own error.
}

// finish takes the answer from the bucket, or else searches the batches that are not there yet.
func (seek *Seek) finish(ctx context.Context, s snapshot, tiered *cold.Seek) {
	p, stamp, found, err := seek.Partition, tiered.Stamp, tiered.Found, tiered.Err
	if !found && err == nil {
		stamp, found, err = p.firstUntieredSince(ctx, s, seek.Timestamp)
	}
	switch {
	case errors.Is(err, hot.ErrEvicted):
		// Since the snapshot, the batches have been checkpointed and evicted.
		p.log.Seek(ctx, seek)
	case err != nil:
		seek.Err = p.readFailed(ctx, err)
	default:
		seek.Stamp, seek.Found = stamp, found && stamp.Offset < s.Limit(seek.CommittedOnly)
	}
}

// FirstSince is Log.Seek for one partition.
func (p *Partition) FirstSince(ctx context.Context, timestamp int64, committedOnly bool) (segment.Stamp, bool, error) {
	seek := Seek{Partition: p, Timestamp: timestamp, CommittedOnly: committedOnly}
	p.log.Seek(ctx, &seek)
	return seek.Stamp, seek.Found, seek.Err
}

func (p *Partition) firstUntieredSince(ctx context.Context, s snapshot, timestamp int64) (segment.Stamp, bool, error) {
	for _, e := range s.untiered() {
		if e.MaxTimestamp < timestamp {
			continue
		}
		data, err := readExtent(ctx, e)
		if err != nil {
			return segment.Stamp{}, false, err
		}
		if stamp, found, err := segment.FirstSince(data, s.LogStart, timestamp); found || err != nil {
			return stamp, found, err
		}
	}
	return segment.Stamp{}, false, nil
}

// Newest returns the first record that has the log's largest timestamp.
func (p *Partition) Newest(ctx context.Context, committedOnly bool) (segment.Stamp, bool, error) {
	s, err := p.snapshot()
	if err != nil {
		return segment.Stamp{}, false, err
	}
	largest, err := p.maxTimestamp(ctx, s)
	if errors.Is(err, hot.ErrEvicted) {
		return p.Newest(ctx, committedOnly)
	}
	if err != nil {
		return segment.Stamp{}, false, p.readFailed(ctx, err)
	}
	if largest < 0 {
		return segment.Stamp{}, false, nil
	}
	return p.FirstSince(ctx, largest, committedOnly)
}

func (p *Partition) maxTimestamp(ctx context.Context, s snapshot) (largest int64, err error) {
	largest = -1
	if s.LogStart < s.tieredEnd {
		if largest, err = p.log.cold.MaxTimestamp(ctx, p.ID(), s.LogStart); err != nil {
			return 0, err
		}
	}
	for _, e := range s.untiered() {
		inExtent := e.MaxTimestamp
		if e.Base < s.LogStart {
			// The records below the log start do not count.
			data, err := readExtent(ctx, e)
			if err != nil {
				return 0, err
			}
			if inExtent, err = segment.MaxTimestamp(data, s.LogStart); err != nil {
				return 0, err
			}
		}
		largest = max(largest, inExtent)
	}
	return largest, nil
}

// untiered returns the extents above both the tiered end and the log start.
func (s snapshot) untiered() []hot.Extent {
	return s.hotBetween(max(s.LogStart, s.tieredEnd), s.HighWatermark)
}

func readExtent(ctx context.Context, e hot.Extent) ([]byte, error) {
	if err := hot.Load(ctx, []hot.Extent{e}); err != nil {
		return nil, err
	}
	data := make([]byte, e.Size)
	return data, hot.Read([]hot.Extent{e}, data)
}
