package tiering

import (
	"context"
	"errors"

	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// FirstSince returns the record with the lowest offset whose timestamp is at least timestamp, if there is one.
func (p *Partition) FirstSince(ctx context.Context, timestamp int64, committedOnly bool) (segment.Stamp, bool, error) {
	s, err := p.snapshot()
	if err != nil {
		return segment.Stamp{}, false, err
	}
	stamp, found, err := p.firstSince(ctx, s, timestamp)
	if errors.Is(err, hot.ErrEvicted) {
		// Since the snapshot, the batches have been checkpointed and evicted.
		return p.FirstSince(ctx, timestamp, committedOnly)
	}
	if err != nil {
		return segment.Stamp{}, false, p.readFailed(ctx, err)
	}
	return stamp, found && stamp.Offset < s.Limit(committedOnly), nil
}

func (p *Partition) firstSince(ctx context.Context, s snapshot, timestamp int64) (segment.Stamp, bool, error) {
	if s.LogStart < s.tieredEnd {
		if stamp, found, err := p.log.cold.FirstSince(ctx, p.ID(), s.LogStart, timestamp); found || err != nil {
			return stamp, found, err
		}
	}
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
