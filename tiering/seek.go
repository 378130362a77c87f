package tiering

import (
	"context"
	"errors"

	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// FirstSince returns the first record, in the order of offsets, whose timestamp
// is at least timestamp. Timestamps need not rise.
func (p *Partition) FirstSince(ctx context.Context, timestamp int64, committedOnly bool) (segment.Stamp, bool, error) {
	s, err := p.snapshot()
	if err != nil {
		return segment.Stamp{}, false, err
	}
	stamp, found, err := p.firstSince(ctx, s, timestamp)
	if errors.Is(err, hot.ErrEvicted) {
		return p.FirstSince(ctx, timestamp, committedOnly)
	}
	if err != nil {
		return segment.Stamp{}, false, p.readFailed(ctx, err)
	}
	return stamp, found && stamp.Offset < s.Limit(committedOnly), nil
}

func (p *Partition) firstSince(ctx context.Context, s snapshot, timestamp int64) (segment.Stamp, bool, error) {
	if s.Start < s.tieredEnd {
		if stamp, found, err := p.log.cold.FirstSince(ctx, p.seat.ID, s.Start, timestamp); found || err != nil {
			return stamp, found, err
		}
	}
	for _, e := range s.untiered() {
		if e.MaxTimestamp < timestamp {
			continue
		}
		data, err := readExtent(e)
		if err != nil {
			return segment.Stamp{}, false, err
		}
		if stamp, found, err := segment.FirstSince(data, s.Start, timestamp); found || err != nil {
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
	if s.Start < s.tieredEnd {
		if largest, err = p.log.cold.MaxTimestamp(ctx, p.seat.ID, s.Start); err != nil {
			return 0, err
		}
	}
	for _, e := range s.untiered() {
		inExtent := e.MaxTimestamp
		if e.Base < s.Start {
			data, err := readExtent(e)
			if err != nil {
				return 0, err
			}
			if inExtent, err = segment.MaxTimestamp(data, s.Start); err != nil {
				return 0, err
			}
		}
		largest = max(largest, inExtent)
	}
	return largest, nil
}

// untiered returns the extents above both the tiered end and the log start.
func (s snapshot) untiered() []hotExtent { return s.hotBetween(max(s.Start, s.tieredEnd), s.End) }

func readExtent(e hotExtent) ([]byte, error) {
	data := make([]byte, e.Size)
	return data, hot.Read([]hot.Extent{e.Extent}, data)
}
