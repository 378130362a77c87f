package cold

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

type tally struct {
	prometheus.Counter
	count int
}

func (t *tally) Inc() { t.count++ }

func TestABlockThatFailsAtOnceIsAMiss(t *testing.T) {
	// The bubble's clock stands still, so the row never needs Postgres.
	synctest.Test(t, func(t *testing.T) {
		var hits, misses tally
		r := NewReader(metadata.SegmentStore{}, nil, 1<<20, &metrics.Log{CacheHits: &hits, CacheMisses: &misses})
		row := model.PlacedSegment{Segment: model.Segment{Partition: 1, End: 1, Size: 100}}
		r.rows.add(1, lookup{[]model.PlacedSegment{row}, time.Now()})
		r.Close() // Each load now fails before its reader looks at it.

		if _, err := r.Read(t.Context(), Span{Partition: 1, End: 1}, 100); !errors.Is(err, context.Canceled) {
			t.Fatalf("read: %v, want the load's error", err)
		}
		if hits.count != 0 || misses.count != 1 {
			t.Errorf("%d hits and %d misses, want one miss", hits.count, misses.count)
		}
	})
}
