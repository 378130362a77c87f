package cold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// ErrNoSegment means that no segment holds an offset below the tiered end: retention has just removed it, or the
// database is damaged.
var ErrNoSegment = errors.New("no segment holds the offset")

const (
	rowsPerLookup = 64
	// rowLifetime is short, so that readers soon see the segments that background jobs have written.
	rowLifetime         = 2 * time.Second
	lookupsPerPartition = 3
	partitionsCached    = 512
)

// lookup is adjoining segment rows, as one query returned them.
type lookup struct {
	rows []model.Segment
	at   time.Time
}

// rowsFrom returns the segment that holds offset, and some that follow it. Rows are looked up on demand and cached only
// briefly, so that memory does not depend on retention.
func (r *Reader) rowsFrom(ctx context.Context, partition, offset int64) ([]model.Segment, error) {
	known, _ := r.rows.Get(partition)
	for _, l := range known {
		i := sort.Search(len(l.rows), func(i int) bool { return l.rows[i].End > offset })
		if time.Since(l.at) < rowLifetime && i < len(l.rows) && l.rows[i].Base <= offset {
			return l.rows[i:], nil
		}
	}
	at := time.Now()
	rows, err := r.segments.SegmentsFrom(ctx, partition, offset, rowsPerLookup)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 || rows[0].Base > offset {
		return nil, fmt.Errorf("%w %d", ErrNoSegment, offset)
	}
	r.rows.Add(partition, slices.Concat([]lookup{{rows, at}}, known[:min(len(known), lookupsPerPartition-1)]))
	return rows, nil
}
