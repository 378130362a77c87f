package restore_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// plant puts a segment in partition 0 of the only topic, with a batch for each of offsets.
func (s site) plant(base, end int64, generation int32, offsets ...int64) {
	t := s.t
	x := segment.NewIndex(segment.Header{
		Topic: must.Get(catalog.Newest(t.Context(), s.Bucket))(t).Topics[0].ID, Generation: generation, Base: base,
		WrittenAt: time.Now().UnixMilli(),
	})
	var data []byte
	for _, offset := range offsets {
		batch := must.Get(
			record.Build(
				record.None,
				record.Anonymous(),
				record.Entry{Value: fmt.Append(nil, "v", offset), Timestamp: x.WrittenAt},
			),
		)(
			t,
		)
		batch.Assign(offset, 0)
		x.Extend(offset+1, int64(len(batch)), batch.MaxTimestamp())
		data = append(data, batch...)
	}
	x.Extend(end, 0, -1)
	key := segment.NewKeys(uuid.New()).Segment(x.Header)
	must.Succeed(t, s.Bucket.Put(t.Context(), key, bucket.BytesBody(data)))
	must.Succeed(t, s.Bucket.Put(t.Context(), segment.IndexKey(key), bucket.BytesBody(x.AppendTo(nil))))
}

// awaitNextFileDate returns once a new object would be dated after all that the bucket holds.
func (s site) awaitNextFileDate() {
	brokertest.Eventually(s.t, "the bucket's clock has moved", func() bool {
		must.Succeed(s.t, s.Bucket.Put(s.t.Context(), "clock", bucket.BytesBody(nil)))
		var clock, latest time.Time
		for object, err := range s.Bucket.List(s.t.Context(), "", "") {
			must.Succeed(s.t, err)
			if object.Key == "clock" {
				clock = object.Modified
			} else if object.Modified.After(latest) {
				latest = object.Modified
			}
		}
		return clock.After(latest)
	})
}

func TestOverlappingSegments(t *testing.T) {
	for name, tc := range map[string]struct {
		plant func(site)
		want  string
	}{
		"that overlap in part": {func(s site) {
			s.plant(0, 3, 0, 0, 1, 2)
			s.plant(2, 4, 0, 2, 3)
		}, "0:v0 1:v1 2:v2 3:v3"},
		"compacted within a wider one": {func(s site) {
			s.plant(1, 3, 1, 2)
			s.plant(0, 4, 0, 0, 1, 2, 3)
		}, "0:v0 2:v2 3:v3"},
		// Offset 0 is a value, and 2 its tombstone.
		"an unrecorded merge that outranks a later compaction": {func(s site) {
			s.plant(0, 2, 5, 0, 1)
			s.plant(0, 1, 1)
			s.plant(1, 2, 5, 1)
			s.plant(2, 4, 1, 3)
		}, "1:v1 3:v3"},
		"an unrecorded merge that lands after a later compaction": {func(s site) {
			s.plant(0, 1, 1)
			s.plant(1, 2, 5, 1)
			s.plant(2, 4, 1, 3)
			s.awaitNextFileDate()
			s.plant(0, 2, 5, 0, 1)
		}, "1:v1 3:v3"},
		"an unrecorded compaction of the same generation": {func(s site) {
			s.plant(0, 1, 1)
			s.plant(0, 2, 1, 0, 1)
			s.plant(2, 4, 1, 3)
		}, "1:v1 3:v3"},
	} {
		t.Run(name, func(t *testing.T) {
			old := newSite(t)
			old.create("t", 1, nil)
			old.Stop()
			tc.plant(old)
			must.Equal(t, "a replay", tc.want, old.replay(replay.Options{Topic: "t"}))
			s, report := old.restored()
			must.Equal(t, "the log", "t/0:0-4[] "+tc.want, reached(report)+" "+s.read("t", 0, "v3"))
			s.requireSound()
		})
	}
}

func TestAGapIsReportedAndNotSkipped(t *testing.T) {
	old := newSite(t)
	old.create("t", 2, nil)
	old.produce(old.client, "t", 1, "other")
	old.Stop()
	old.plant(0, 1, 0, 0)
	old.plant(3, 4, 0, 3)
	var seen []string
	err := must.Get(replay.Open(t.Context(), old.Bucket, replay.Options{Topic: "t"}))(
		t,
	).Run(t.Context(), func(_ int32, r record.Record) error {
		seen = append(seen, string(r.Value))
		return nil
	})
	if must.Equal(t, "a replay", []string{"v0", "v3", "other"}, seen); err == nil ||
		!strings.Contains(err.Error(), `topic "t", partition 0, offsets 1 to 2`) {
		t.Errorf("the replay ended with %v", err)
	}
	s, report := old.restored()
	must.Equal(t, "the report", "t/0:0-4[{1 2}] t/1:0-1[]", reached(report))
	must.Equal(t, "the other partition", "0:other", s.read("t", 1, "other"))
}

func TestACompactedTopicWithAllItsReplacedObjects(t *testing.T) {
	old := newSite(t, eager, func(c *broker.Config) { c.CompactionInterval = 20 * time.Millisecond })
	old.create("t", 1, map[string]*string{"cleanup.policy": new("compact"), "min.cleanable.dirty.ratio": new("0")})
	for i := range 12 {
		old.produce(old.client, "t", 0, fmt.Sprintf("k%d=%d", i%2, i))
		old.awaitCheckpoint()
	}
	brokertest.Eventually(
		t,
		"the topic is clean",
		func() bool { return old.Int(`SELECT clean_end FROM partitions`) == 12 },
	)
	old.Crash()
	const want = "10:k0=10 11:k1=11"
	must.Equal(t, "a replay", want, old.replay(replay.Options{Topic: "t"}))
	s, _ := old.restored(func(c *broker.Config) { c.GCGrace, c.CompactionInterval = 0, 20*time.Millisecond })
	brokertest.Eventually(t, "the replaced objects are gone", func() bool {
		return s.Int(`SELECT count(*) FROM garbage WHERE queued_at <= now()`) == 0
	})
	must.Equal(t, "the log", want, s.read("t", 0, "k1=11"))
	s.requireSound()
}
