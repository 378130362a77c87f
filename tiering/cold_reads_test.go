package tiering_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

// blockSized values fill a block each.
const blockSized = 600_000

// tiered returns a node that has each of segments in the bucket only.
func (f *fixture) tiered(cacheBytes int64, segments ...[]string) *node {
	n := f.lead(1)
	for _, values := range segments {
		n.write(0, values...)
		f.must(n.log.Checkpoint(f.ctx()))
	}
	return n.replace(func(s *tiering.Settings) { s.CacheBytes = cacheBytes })
}

func isBlockRead(call buckettest.Call) bool {
	return call.Op == buckettest.Read && strings.HasSuffix(call.Key, ".log")
}

func (f *fixture) blockReads() (count int) {
	for _, call := range f.Bucket.Calls() {
		if isBlockRead(call) {
			count++
		}
	}
	return count
}

func (n *node) readAt(ctx context.Context, offset int64) error {
	batches, err := n.partition(0).Read(ctx, tiering.Position{Offset: offset}, 1)
	batches.Release()
	return err
}

// fetchAt reads one batch as a fetch of up to 1 MiB does, with read-ahead.
func (n *node) fetchAt(offset int64) {
	n.t.Helper()
	read := tiering.ColdRead{Partition: n.partition(0), At: tiering.Position{Offset: offset}, MaxBytes: 1 << 20}
	n.log.ReadAhead(n.ctx(), tiering.ColdFetch{Reads: []tiering.ColdRead{read}, MaxBytes: read.MaxBytes})
	n.must(n.readAt(n.ctx(), offset))
}

func TestReadersShareAGetThatOutlivesThem(t *testing.T) {
	f := newFixture(t)
	n := f.tiered(32<<20, []string{"a", "b"})
	get := holdCalls(isBlockRead)
	f.Bucket.Before(get.hook)
	ctx, giveUp := context.WithCancel(t.Context())
	first := inBackground(func() error { return n.readAt(ctx, 0) })
	<-get.reached
	second := inBackground(func() error { return n.readAt(t.Context(), 1) })
	giveUp()
	if err := first(); !errors.Is(err, context.Canceled) {
		t.Fatalf("a reader that gave up got %v", err)
	}
	get.release()
	f.must(second())
	n.expect(0, "a", "b")
	if gets := f.Bucket.Count(buckettest.Read); gets != 1 {
		t.Errorf("three reads of one block took %d GETs", gets)
	}
}

func TestReadAheadCrossesSegmentEnds(t *testing.T) {
	f := newFixture(t)
	values := numbered(8, blockSized)
	n := f.tiered(32<<20, values[:2], values[2:])
	rows, err := n.db.Segments.SegmentsFrom(f.ctx(), n.view().Partitions[0].ID, 2, 1)
	f.must(err)
	n.fetchAt(0)
	n.fetchAt(1)
	brokertest.Eventually(t, "the next segment is read ahead", func() bool {
		return slices.Contains(f.Bucket.Calls(), buckettest.Call{Op: buckettest.Read, Key: rows[0].ObjectKey})
	})
	n.expect(0, values...)
	first := f.blockReads()
	n.expect(0, values...)
	if gets := f.blockReads(); gets != first || gets > len(values) {
		t.Errorf("%d blocks took %d GETs, and %d to read again", len(values), first, gets-first)
	}
}

func TestALongReplaySharesGetsAmongBlocks(t *testing.T) {
	f := newFixture(t)
	values := numbered(48, blockSized)
	n := f.tiered(128<<20, values)
	for offset := range values {
		n.fetchAt(int64(offset))
	}
	n.expect(0, values...)
	if gets := f.blockReads(); gets > len(values)/4 {
		t.Errorf("%d blocks took %d GETs", len(values), gets)
	}
}

func TestCacheKeepsNoMoreThanItsBudget(t *testing.T) {
	const fit = 3
	f := newFixture(t)
	values := numbered(8, blockSized)
	n := f.tiered((fit+1)*blockSized, values)
	n.expect(0, values...)
	f.Bucket.Before(func(context.Context, buckettest.Call) error { return errInjected })
	cached := 0
	for offset := int64(len(values) - 1); offset >= 0 && n.readAt(f.ctx(), offset) == nil; offset-- {
		cached++
	}
	if cached == 0 || cached > fit {
		t.Errorf("a cache with room for %d blocks holds %d", fit, cached)
	}
}

func TestDamageInTheBucketIsAnErrorAndNeverASkip(t *testing.T) {
	for name, tc := range map[string]struct {
		suffix string
		damage func([]byte) []byte
	}{
		"a flipped bit":    {".log", func(data []byte) []byte { data[100] ^= 1; return data }},
		"a wrong offset":   {".log", func(data []byte) []byte { data[7] ^= 2; return data }},
		"a short object":   {".log", func(data []byte) []byte { return data[:100] }},
		"a missing object": {".log", func([]byte) []byte { return nil }},
		"a damaged index":  {".index", func(data []byte) []byte { data[100] ^= 1; return data }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			values := numbered(4, blockSized)
			n := f.tiered(32<<20, values[:1], values[1:3], values[3:])
			rows, err := n.db.Segments.SegmentsFrom(f.ctx(), n.view().Partitions[0].ID, 1, 1)
			f.must(err)
			key := strings.TrimSuffix(rows[0].ObjectKey, ".log") + tc.suffix
			replace := func(data []byte) {
				if f.must(f.Bucket.Delete(f.ctx(), []string{key})); data != nil {
					f.must(f.Bucket.Put(f.ctx(), key, bucket.BytesBody(data)))
				}
			}
			good, err := f.Bucket.Get(f.ctx(), key)
			f.must(err)
			replace(tc.damage(append([]byte{}, good...)))

			n.fetchAt(0)
			before, err := n.partition(0).Read(f.ctx(), tiering.Position{}, 16<<20)
			if err != nil || len(before.Chunks) != 1 {
				t.Errorf("a read up to the damage gave %d blocks, %v", len(before.Chunks), err)
			}
			if err := n.readAt(f.ctx(), 1); err == nil || errors.Is(err, tiering.ErrOutOfRange) {
				t.Errorf("a read of the damage gave %v", err)
			}
			replace(good)
			brokertest.Eventually(t, "the repair is seen", func() bool {
				return n.readAt(f.ctx(), 1) == nil && n.readAt(f.ctx(), 2) == nil
			})
			n.expect(0, values...)
		})
	}
}

func TestMissingSegmentRowIsAnErrorAndNeverASkip(t *testing.T) {
	f := newFixture(t)
	n := f.tiered(32<<20, []string{"a"}, []string{"b"}, []string{"c"})
	f.Exec(`DELETE FROM segments WHERE base_offset = 1`)
	f.must(n.readAt(f.ctx(), 0))
	if err := n.readAt(f.ctx(), 1); err == nil || errors.Is(err, tiering.ErrOutOfRange) {
		t.Errorf("a read of the hole gave %v", err)
	}
}
