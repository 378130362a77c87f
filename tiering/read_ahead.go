package tiering

import (
	"context"
	"time"

	"github.com/varvelog/varve/tiering/cold"
)

// ColdRead is a read that a fetch would like to make, in a partition for which Available has returned InBucket.
type ColdRead struct {
	Partition *Partition
	At        Position
	MaxBytes  int64
	// Planned takes the place of Partition and At if another broker is the leader.
	Planned *PlanRead
}

func (r ColdRead) span() cold.Span {
	if r.Planned != nil {
		return r.Planned.span()
	}
	// After an error the span is empty, and is left to Read.
	s, _ := r.Partition.snapshot()
	return cold.Span{Partition: r.Partition.ID(), Base: r.At.Offset, End: min(s.Limit(r.At.CommittedOnly), s.tieredEnd)}
}

// ColdFetch is all such reads of one fetch. Its fields are as in cold.Fetch.
type ColdFetch struct {
	Consumer      int64
	Reads         []ColdRead
	MaxBytes      int64
	StragglerWait time.Duration
}

// ReadAhead loads what a consumer will read next from the bucket, and waits until some of it is there or ctx ends. It
// returns about how many bytes each read would find in memory. A read that would find none is best left for the next
// fetch, since it would make a small GET of its own.
func (l *Log) ReadAhead(ctx context.Context, f ColdFetch) []int64 {
	wants := make([]cold.Want, len(f.Reads))
	for i, r := range f.Reads {
		wants[i] = cold.Want{Span: r.span(), MaxBytes: r.MaxBytes}
	}
	return l.cold.Prepare(ctx, cold.Fetch{
		Consumer: f.Consumer, Wants: wants, MaxBytes: f.MaxBytes, StragglerWait: f.StragglerWait,
	})
}
