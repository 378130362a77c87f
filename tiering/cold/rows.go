package cold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// ErrNoSegment means that no segment holds an offset below the tiered end: retention has just removed it, or the
// database is damaged.
var ErrNoSegment = errors.New("no segment holds the offset")

const (
	// The partitions of a fetch share rowsPerFetch, and each gets from minRowsPerLookup to maxRowsPerLookup.
	rowsPerFetch     = 16 << 10
	minRowsPerLookup = 2
	maxRowsPerLookup = 64
	rowsPerStatement = 4 << 10
	// rowLifetime is short, so that readers soon see the segments that background jobs have written. A fetch renews
	// rows sooner, in one statement, so that its reads do not have to do so one by one.
	rowLifetime         = 2 * time.Second
	renewRowsAfter      = rowLifetime * 3 / 4
	lookupsPerPartition = 3
	rowsCached          = 3 * rowsPerFetch
)

// lookup is adjoining segment rows, as one query returned them.
type lookup struct {
	rows []model.PlacedSegment
	at   time.Time
}

// rowCache keeps segment rows briefly. They are looked up on demand, so that memory does not depend on retention.
type rowCache struct {
	mu          sync.Mutex
	byPartition *sizedLRU[int64, []lookup]
}

func newRowCache() *rowCache {
	cost := func(lookups []lookup) (rows int64) {
		for _, l := range lookups {
			rows += int64(len(l.rows))
		}
		return rows
	}
	return &rowCache{byPartition: newSizedLRU[int64](rowsCached, cost, nil)}
}

// from returns the segment that holds offset and some that follow it, or nil if none are younger than maxAge.
func (c *rowCache) from(partition, offset int64, maxAge time.Duration) []model.PlacedSegment {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, _ := c.byPartition.Get(partition)
	for _, l := range known {
		i := sort.Search(len(l.rows), func(i int) bool { return l.rows[i].End > offset })
		if i < len(l.rows) && l.rows[i].Base <= offset && time.Since(l.at) < maxAge {
			return l.rows[i:]
		}
	}
	return nil
}

func (c *rowCache) add(partition int64, added lookup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, _ := c.byPartition.Get(partition)
	kept := []lookup{added}
	for _, l := range known {
		if len(kept) < lookupsPerPartition && time.Since(l.at) < rowLifetime {
			kept = append(kept, l)
		}
	}
	c.byPartition.put(partition, kept)
}

func (c *rowCache) forget(partition int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPartition.Remove(partition)
}

// lookUp asks Postgres for up to limit rows from each offset on, in one statement, and caches them. An offset that no
// segment holds gets no rows.
func (r *Reader) lookUp(ctx context.Context, from []model.LogOffset, limit int) ([][]model.PlacedSegment, error) {
	at := time.Now()
	found, err := r.segments.SegmentsFromEach(ctx, from, limit)
	for i, rows := range found {
		if len(rows) == 0 || rows[0].Base > from[i].Offset {
			found[i] = nil
		} else {
			r.rows.add(from[i].Partition, lookup{rows, at})
		}
	}
	return found, err
}

// rowAt returns the segment that holds offset.
func (r *Reader) rowAt(ctx context.Context, partition, offset int64) (model.PlacedSegment, error) {
	if rows := r.rows.from(partition, offset, rowLifetime); rows != nil {
		return rows[0], nil
	}
	found, err := r.lookUp(ctx, []model.LogOffset{{Partition: partition, Offset: offset}}, maxRowsPerLookup)
	if err != nil {
		return model.PlacedSegment{}, err
	}
	if found[0] == nil {
		return model.PlacedSegment{}, fmt.Errorf("%w %d", ErrNoSegment, offset)
	}
	return found[0][0], nil
}

// rowsFor returns the first rows of each span. It gives up on an error, which the spans' reads will meet.
func (r *Reader) rowsFor(ctx context.Context, wants []Want) [][]model.PlacedSegment {
	limit := min(max(rowsPerFetch/len(wants), minRowsPerLookup), maxRowsPerLookup)
	rows := make([][]model.PlacedSegment, len(wants))
	var lacking []int
	for i, w := range wants {
		rows[i] = r.rows.from(w.Partition, w.Base, renewRowsAfter)
		if n := len(rows[i]); w.Base < w.End && (n == 0 || 2*n <= limit && rows[i][n-1].End < w.End) {
			lacking = append(lacking, i)
		}
	}
	for some := range slices.Chunk(lacking, rowsPerStatement/limit) {
		from := make([]model.LogOffset, len(some))
		for j, i := range some {
			from[j] = model.LogOffset{Partition: wants[i].Partition, Offset: wants[i].Base}
		}
		found, err := r.lookUp(ctx, from, limit)
		if err != nil {
			break
		}
		for j, i := range some {
			rows[i] = found[j]
		}
	}
	return rows
}
