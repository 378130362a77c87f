package cold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// ErrNoSegment means that no segment holds an offset below the tiered end:
// retention has just removed it, or the database is damaged.
var ErrNoSegment = errors.New("no segment holds the offset")

const (
	rowsPerLookup = 64
	// Compaction replaces rows, and readers should soon see its result.
	rowLifetime         = 2 * time.Second
	lookupsPerPartition = 3
	partitionsCached    = 512
)

// lookup is adjoining segment rows, as one query returned them.
type lookup struct {
	rows []model.Segment
	at   time.Time
}

// rowCache looks segment rows up on demand, so that memory does not depend on
// retention.
type rowCache struct {
	store   *metadata.Database
	lookups *lru.Cache[int64, []lookup]
}

func newRowCache(store *metadata.Database) *rowCache {
	// The only error is for a size below 1.
	lookups, _ := lru.New[int64, []lookup](partitionsCached)
	return &rowCache{store: store, lookups: lookups}
}

// from returns the segment that holds offset, and some that follow it.
func (c *rowCache) from(ctx context.Context, partition, offset int64) ([]model.Segment, error) {
	known, _ := c.lookups.Get(partition)
	for _, l := range known {
		i := sort.Search(len(l.rows), func(i int) bool { return l.rows[i].End > offset })
		if time.Since(l.at) < rowLifetime && i < len(l.rows) && l.rows[i].Base <= offset {
			return l.rows[i:], nil
		}
	}
	at := time.Now()
	rows, err := c.store.Segments.SegmentsFrom(ctx, partition, offset, rowsPerLookup)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 || rows[0].Base > offset {
		return nil, fmt.Errorf("%w %d", ErrNoSegment, offset)
	}
	c.lookups.Add(partition, slices.Concat([]lookup{{rows, at}}, known[:min(len(known), lookupsPerPartition-1)]))
	return rows, nil
}

func (c *rowCache) forget(partition int64) { c.lookups.Remove(partition) }
