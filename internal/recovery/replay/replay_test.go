package replay_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// shelf is a bucket with a catalog of one topic, "t", of two partitions.
type shelf struct {
	*buckettest.Faulty
	t     *testing.T
	topic model.TopicID
}

func (s shelf) noError(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func newShelf(t *testing.T, logStart int64) shelf {
	s := shelf{buckettest.Wrap(buckettest.New(t)), t, uuid.New()}
	c := model.Catalog{TieredEnds: map[model.TopicID][]int64{s.topic: {0, 0}}}
	c.Topics = []model.CatalogTopic{
		{ID: s.topic, Name: "t", Partitions: []model.CatalogPartition{{LogStart: logStart}, {}}},
	}
	object, err := catalog.Encode(c)
	s.noError(err)
	s.noError(s.Put(t.Context(), catalog.Key(1, 1, uuid.New()), bucket.BytesBody(object)))
	return s
}

// add stores a segment of one batch. A record's timestamp is ten times its offset.
func (s shelf) add(partition int32, base, end int64) (key string) {
	var timestamps []int64
	for offset := base; offset < end; offset++ {
		timestamps = append(timestamps, 10*offset)
	}
	return s.addTimed(partition, base, timestamps...)
}

// addTimed stores a segment of one batch, with a record for each timestamp.
func (s shelf) addTimed(partition int32, base int64, timestamps ...int64) (key string) {
	var entries []record.Entry
	for _, timestamp := range timestamps {
		entries = append(entries, record.Entry{Timestamp: timestamp})
	}
	end := base + int64(len(entries))
	batch, err := record.Build(record.None, record.Anonymous(), entries...)
	s.noError(err)
	batch.Assign(base, 0)
	x := segment.NewIndex(segment.Header{Topic: s.topic, Partition: partition, Base: base})
	x.Extend(end, int64(len(batch)), batch.MaxTimestamp())
	key = segment.NewKeys(uuid.New()).Segment(x.Header)
	s.noError(s.Put(s.t.Context(), key, bucket.BytesBody(batch)))
	s.noError(s.Put(s.t.Context(), segment.IndexKey(key), bucket.BytesBody(x.AppendTo(nil))))
	return key
}

func (s shelf) open(options replay.Options) *replay.Replay {
	options.Topic = "t"
	r, err := replay.Open(s.t.Context(), s, options)
	s.noError(err)
	return r
}

func (s shelf) run(r *replay.Replay) (string, error) {
	var seen []string
	err := r.Run(s.t.Context(), func(partition int32, r record.Record) error {
		seen = append(seen, fmt.Sprint(partition, "/", r.Offset))
		return nil
	})
	return strings.Join(seen, " "), err
}

func TestRanges(t *testing.T) {
	s := newShelf(t, 1)
	s.add(0, 0, 3)
	s.add(0, 3, 6)
	s.add(1, 0, 2)
	offset := func(n int64) replay.Bound { return replay.Bound{Offset: &n} }
	instant := func(ms int64) replay.Bound { return replay.Bound{Time: new(time.UnixMilli(ms))} }
	for want, options := range map[string]replay.Options{
		"0/1 0/2 0/3 0/4 0/5 1/0 1/1": {},
		"1/0 1/1":                     {Partitions: []int{1}},
		"0/2 0/3":                     {From: offset(2), Until: offset(4)},
		"0/5 1/1":                     {From: offset(-1)},
		"0/4 0/5":                     {From: instant(31)},
		"0/1 0/2 1/1":                 {From: instant(10), Until: instant(30)},
		"1/0":                         {Until: instant(1)},
		"":                            {From: offset(99)},
	} {
		if got, err := s.run(s.open(options)); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestAWindowSpansTwoBackfillsAndSkipsOlderBlocks(t *testing.T) {
	s := newShelf(t, 0)
	var older []string
	for backfill := range int64(2) {
		older = append(older, s.addTimed(0, 6*backfill, 100, 199))
		s.addTimed(0, 6*backfill+2, 299, 200)
		s.addTimed(0, 6*backfill+4, 300, 399)
	}
	s.Before(func(_ context.Context, call buckettest.Call) error {
		if slices.Contains(older, call.Key) {
			t.Errorf("read %s, whose index shows that it is too old", call.Key)
		}
		return nil
	})
	from, until := replay.Bound{Time: new(time.UnixMilli(200))}, replay.Bound{Time: new(time.UnixMilli(300))}
	r := s.open(replay.Options{From: from, Until: until})
	for range 2 {
		if got, err := s.run(r); got != "0/2 0/3 0/8 0/9" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		r.Rewind()
	}
}

func TestItStartsOnOneIndexAndKeepsManyReadsInFlight(t *testing.T) {
	s := newShelf(t, 0)
	for base := range int64(20) {
		s.add(int32(base%2), base/2, base/2+1)
	}
	r := s.open(replay.Options{})
	if reads := s.Count(buckettest.Read); reads != 3 {
		t.Errorf("%d reads at the start, want the catalog and each partition's last index", reads)
	}
	var waiting atomic.Int32
	all := make(chan struct{})
	s.Before(func(_ context.Context, call buckettest.Call) error {
		if !strings.HasSuffix(call.Key, ".log") {
			return nil
		}
		if waiting.Add(1) == 20 {
			close(all)
		}
		select {
		case <-all:
			return nil
		case <-time.After(time.Minute):
			return context.DeadlineExceeded
		}
	})
	if got, err := s.run(r); err != nil || len(strings.Fields(got)) != 20 {
		t.Errorf("got %q, %v", got, err)
	}
}

// Race: a merge's inputs are collected between the listing and their read.
func TestItFollowsRecordsThatHaveMoved(t *testing.T) {
	s := newShelf(t, 0)
	s.add(0, 0, 2)
	merged := s.add(0, 2, 4)
	r := s.open(replay.Options{})
	s.add(0, 0, 5)
	s.noError(s.Delete(t.Context(), []string{merged, segment.IndexKey(merged)}))
	if got, err := s.run(r); got != "0/0 0/1 0/2 0/3" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDamageIsNamedAndTheRestGoesOn(t *testing.T) {
	s := newShelf(t, 0)
	data, index := s.add(0, 0, 2), segment.IndexKey(s.add(0, 3, 5))
	s.add(0, 2, 3)
	s.add(1, 0, 1)
	for _, key := range []string{data, index} {
		s.noError(s.Put(t.Context(), key, bucket.BytesBody(make([]byte, 500))))
	}
	got, err := s.run(s.open(replay.Options{}))
	if got != "0/2 1/0" || err == nil ||
		!strings.Contains(
			err.Error(),
			`topic "t", partition 0, offsets 0 to 1: "`+data,
		) || !strings.Contains(err.Error(), `offsets 3 to 4: "`+index) {
		t.Errorf("got %q, %v", got, err)
	}
}
