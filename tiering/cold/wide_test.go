package cold_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/recovery/recoverytest"
	"github.com/varvelog/varve/internal/recovery/restore"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

var light = recoverytest.Topic{Partitions: 500, Checkpoints: 20, Batches: 1, ValueBytes: 100}

// wide is a topic in the bucket, and a reader whose GETs, bytes and round trips to Postgres are counted. Partition n of
// the topic has the id n+1.
type wide struct {
	*brokertest.Cluster
	recoverytest.Topic
	t       *testing.T
	objects int
	size    int64

	postgres           *pgproxy.Proxy
	reader             *cold.Reader
	gets, bytes, trips atomic.Int64
}

type countedBucket struct {
	bucket.Bucket
	w *wide
}

func (b countedBucket) ReadPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error {
	b.w.gets.Add(1)
	for _, piece := range pieces {
		b.w.bytes.Add(int64(len(piece)))
	}
	return b.Bucket.ReadPieces(ctx, key, pieces, offset)
}

func newWide(t *testing.T, topic recoverytest.Topic, cacheBytes int64) *wide {
	t.Parallel()
	noMerging := func(c *broker.Config) { c.CompactionInterval = time.Hour }
	w := &wide{Cluster: brokertest.NewCluster(t, noMerging), Topic: topic, t: t}
	w.objects, w.size = topic.Write(t, w.Bucket)
	must.Get(restore.Run(t.Context(), w.PostgresURL, w.Bucket))(t)

	counters := metrics.New()
	counters.Postgres.Other.Duration = prometheus.ObserverFunc(func(float64) { w.trips.Add(1) })
	w.postgres = pgproxy.Start(t, w.PostgresURL)
	db := must.Get(metadata.OpenMetered(t.Context(), w.postgres.URL, counters.Postgres))(t)
	t.Cleanup(db.Close)
	w.reader = cold.NewReader(db.Segments, countedBucket{w.Bucket, w}, cacheBytes, counters.Log)
	t.Cleanup(w.reader.Close)
	// This opens a connection, whose first statements are not the reader's.
	must.Get(db.Segments.SegmentsFrom(t.Context(), 0, 0, 1))(t)
	w.trips.Store(0)
	return w
}

// spans returns every step-th partition, whole and in a shuffled order.
func (w *wide) spans(step int) (spans []cold.Want) {
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(w.Partitions) {
		if i%step == 0 {
			spans = append(spans, cold.Want{Span: cold.Span{Partition: int64(i + 1), End: w.End()}, MaxBytes: 1 << 20})
		}
	}
	return spans
}

// fetch reads what is ready, as a broker does, and moves the spans on. It checks that no offset is skipped.
func (w *wide) fetch(wants []cold.Want) (fetched int) {
	const maxBytes = 4 << 20
	ready := w.reader.Prepare(w.t.Context(), cold.Fetch{Wants: wants, MaxBytes: maxBytes})
	for i := 0; i < len(wants) && fetched < maxBytes; i++ {
		if ready[i] == 0 {
			continue
		}
		found := must.Get(w.reader.Read(w.t.Context(), wants[i].Span, int(min(ready[i], wants[i].MaxBytes))))(w.t)
		for _, chunk := range found.Chunks {
			for batch := range record.Batches(chunk) {
				must.Equal(w.t, "offset", wants[i].Base, batch.BaseOffset())
				wants[i].Base++
			}
			fetched += len(chunk)
		}
		found.Release()
	}
	return fetched
}

// replay reads spans to their ends, and rotates them by one after each fetch.
func (w *wide) replay(wants []cold.Want) (fetched int64) {
	for len(wants) > 0 {
		fetched += int64(w.fetch(wants))
		wants = slices.DeleteFunc(append(wants[1:], wants[0]), func(w cold.Want) bool { return w.Base == w.End })
	}
	return fetched
}

func (w *wide) atMost(what string, got, limit int64) {
	w.t.Helper()
	if w.t.Logf("%s: %d", what, got); got > limit {
		w.t.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

func TestAReplayReadsEachByteOnceInLargeGets(t *testing.T) {
	t.Parallel()
	// Each topic has about 48 MB, which is more than the cache.
	for name, topic := range map[string]recoverytest.Topic{
		"small segments":    {Partitions: 500, Checkpoints: 3, Batches: 2, ValueBytes: 16_000},
		"one block each":    {Partitions: 100, Checkpoints: 1, Batches: 5, ValueBytes: 100_000, PackSegments: 50},
		"with indexes":      {Partitions: 20, Checkpoints: 2, Batches: 12, ValueBytes: 100_000},
		"in objects of one": {Partitions: 3, Checkpoints: 1, Batches: 160, ValueBytes: 100_000, PackSegments: 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWide(t, topic, 40<<20)
			must.Equal(t, "bytes fetched", w.size, w.replay(w.spans(1)))
			w.atMost("GETs a GiB", w.gets.Load()<<30/w.size, 600)
			w.atMost("bytes downloaded", w.bytes.Load(), w.size*11/10)
		})
	}
}

func TestABrokerThatLeadsAThirdOfALightTopicGetsEachPackOnce(t *testing.T) {
	w := newWide(t, light, 128<<20)
	wants := w.spans(3)
	w.reader.Prepare(t.Context(), cold.Fetch{Wants: wants, MaxBytes: 4 << 20})
	w.atMost("round trips to plan the first fetch", w.trips.Load(), 3)
	w.replay(wants)
	w.atMost("GETs", w.gets.Load(), int64(w.objects))
}

func TestConsumersOfOnePartitionEachShareALightTopicsPacks(t *testing.T) {
	w := newWide(t, light, 128<<20)
	for _, want := range w.spans(10) {
		w.replay([]cold.Want{want})
	}
	w.atMost("GETs", w.gets.Load(), 2*int64(w.objects))
}

func TestAReaderOfOnePartitionDownloadsOnlyItsOwnBytes(t *testing.T) {
	w := newWide(t, recoverytest.Topic{Partitions: 100, Checkpoints: 5, Batches: 2, ValueBytes: 5000}, 128<<20)
	fetched := w.replay(w.spans(1)[:1])
	must.Equal(t, "bytes downloaded", fetched, w.bytes.Load())
}

func TestAPartitionWithNewerSegmentsDoesNotWaitForAllOlderOnes(t *testing.T) {
	w := newWide(t, recoverytest.Topic{Partitions: 8, Checkpoints: 8, Batches: 1, ValueBytes: 300_000}, 4<<20)
	wants := w.spans(1)
	wants[0].Base = w.End() - 1
	for wants[0].Base < w.End() {
		w.fetch(wants)
	}
	w.atMost("the offset that another partition has reached", wants[1].Base, w.End()/2)
}

func TestDamageInAPackSparesTheOtherPartitionsOfItsGet(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"a flipped bit": func(data []byte) []byte { data[len(data)-1] ^= 1; return data },
		"a lost end":    func(data []byte) []byte { return data[:len(data)-1] },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWide(t, recoverytest.Topic{Partitions: 20, Checkpoints: 1, Batches: 1, ValueBytes: 100}, 1<<20)
			for object := range w.Bucket.List(t.Context(), "packs/", "") {
				if strings.HasSuffix(object.Key, ".log") {
					data := damage(must.Get(w.Bucket.Get(t.Context(), object.Key))(t))
					must.Succeed(t, w.Bucket.Put(t.Context(), object.Key, bucket.BytesBody(data)))
				}
			}
			wants := w.spans(1)
			for i, ready := range w.reader.Prepare(t.Context(), cold.Fetch{Wants: wants, MaxBytes: 1 << 20}) {
				found, err := w.reader.Read(t.Context(), wants[i].Span, 1<<20)
				if last := wants[i].Partition == 20; ready == 0 || (err != nil) != last || last == (found.Next == 1) {
					t.Errorf("%+v had %d bytes ready, and gave %d, %v", wants[i], ready, found.Next, err)
				}
			}
		})
	}
}

// The first segment of each partition but the last cannot be read. What follows those segments exceeds the cache.
func TestPartitionsThatCannotBeReadHoldUpNoOther(t *testing.T) {
	for name, damage := range map[string]func(w *wide, key string) error{
		"damaged": func(w *wide, key string) error {
			data := must.Get(w.Bucket.Get(w.t.Context(), key))(w.t)
			data[len(data)-1] ^= 1
			return w.Bucket.Put(w.t.Context(), key, bucket.BytesBody(data))
		},
		"missing": func(w *wide, key string) error { return w.Bucket.Delete(w.t.Context(), []string{key}) },
	} {
		t.Run(name, func(t *testing.T) {
			topic := recoverytest.Topic{Partitions: 20, Checkpoints: 4, Batches: 1, ValueBytes: 1000, PackSegments: 1}
			w := newWide(t, topic, 2<<20)
			wants := w.spans(1)
			healthy, failed := &wants[len(wants)-1], map[int64]bool{}
			for object := range w.Bucket.List(t.Context(), segment.SegmentsFolder, "") {
				h, ok := segment.ParseKey(object.Key)
				isData := segment.DataKeyOf(object.Key) == object.Key
				if ok && isData && h.Base == 0 && int64(h.Partition+1) != healthy.Partition {
					must.Succeed(t, damage(w, object.Key))
				}
			}
			must.Eventually(t, "one partition is read to its end, and all others have failed", func() bool {
				for i, ready := range w.reader.Prepare(t.Context(), cold.Fetch{Wants: wants, MaxBytes: 1 << 20}) {
					if ready == 0 {
						continue
					}
					if found, err := w.reader.Read(t.Context(), wants[i].Span, int(ready)); err != nil {
						failed[wants[i].Partition] = true
					} else {
						wants[i].Base = found.Next
						found.Release()
					}
				}
				return healthy.Base == w.End() && len(failed) == len(wants)-1
			})
		})
	}
}

func TestAPartitionIsReadAheadAgainOnceItsFailureHasEnded(t *testing.T) {
	w := newWide(t, recoverytest.Topic{Partitions: 1, Checkpoints: 1, Batches: 2, ValueBytes: 1000}, 1<<20)
	var down atomic.Bool
	w.Bucket.Before(func(context.Context, buckettest.Call) error {
		if down.Load() {
			return errors.New("the bucket is down")
		}
		return nil
	})
	wants := w.spans(1)
	for _, fails := range []bool{true, false} {
		down.Store(fails)
		found, err := w.reader.Read(t.Context(), wants[0].Span, 1)
		found.Release()
		must.Equal(t, "the read fails", fails, err != nil)
	}
	must.Equal(t, "bytes ready", w.size, w.reader.Prepare(t.Context(), cold.Fetch{Wants: wants, MaxBytes: 1 << 20})[0])
}

func TestSeeksByTimeShareTheirStatementsAndGets(t *testing.T) {
	w := newWide(t, recoverytest.Topic{Partitions: 1500, Checkpoints: 3, Batches: 2, ValueBytes: 10}, 128<<20)
	seeks := make([]*cold.Seek, w.Partitions)
	for i := range seeks {
		// The last offset of each seven lies beyond the log.
		query := model.TimeQuery{Timestamp: recoverytest.Timestamp(int64(i%7)) - 1}
		query.Partition = int64(i + 1)
		seeks[i] = &cold.Seek{TimeQuery: query}
	}
	w.reader.FirstSince(t.Context(), seeks...)
	for i, s := range seeks {
		if want := int64(i % 7); s.Err != nil || s.Found != (want < w.End()) || s.Found && s.Stamp.Offset != want {
			t.Fatalf("partition %d: %+v, want offset %d", i, s, want)
		}
	}
	w.atMost("round trips", w.trips.Load(), 2)
	w.atMost("GETs", w.gets.Load(), int64(w.objects))
}

func TestQuestionsAboutAbortsShareRoundTripsAndGetTheirOwnAnswers(t *testing.T) {
	w := newWide(t, recoverytest.Topic{Partitions: 100, Checkpoints: 1, Batches: 2, ValueBytes: 10}, 1<<20)
	w.Exec(`INSERT INTO aborts SELECT id, 1, 0, 1000 + id FROM partitions`)
	w.Exec(`UPDATE partitions SET longest_abort = 1, log_start = (id = 7)::integer`)
	held := w.postgres.HoldReply("FROM aborts")
	var asking sync.WaitGroup
	for i, want := range w.spans(1) {
		asking.Go(func() {
			aborts, err := w.reader.Aborts(t.Context(), want.Span)
			own := slices.Equal(aborts, []model.Abort{{ProducerID: 1000 + want.Partition, MarkerOffset: 1}})
			if removed := want.Partition == 7; own == removed || errors.Is(err, model.ErrRemoved) != removed {
				t.Errorf("partition %d: %v, %v", want.Partition, aborts, err)
			}
		})
		if i == 0 {
			held.Await()
		}
	}
	must.Eventually(t, "the others have asked", func() bool { return w.reader.AbortCallsWaiting() == w.Partitions-1 })
	held.Release()
	asking.Wait()
	w.atMost("round trips", w.trips.Load(), 2)
}

func TestThreeBrokersServeALightWideTopicInThreeGetsAPack(t *testing.T) {
	w := newWide(t, light, 1<<20)
	client := w.Start().Client()
	w.Start()
	w.Start()
	must.Eventually(t, "the brokers share the partitions", func() bool {
		return w.Int(`SELECT count(*) FROM (SELECT FROM partitions GROUP BY leader HAVING count(*) >= 166) l`) == 3
	})
	must.Eventually(t, "all partitions are served", func() bool {
		ends, err := kadm.NewClient(client).ListEndOffsets(t.Context(), recoverytest.TopicName)
		return err == nil && ends.Error() == nil
	})
	w.Bucket.Before(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Read && strings.HasPrefix(call.Key, "packs/") {
			w.gets.Add(1)
		}
		return nil
	})

	offsets := must.Get(kadm.NewClient(client).ListOffsetsAfterMilli(
		t.Context(), recoverytest.Timestamp(3), recoverytest.TopicName))(t)
	must.Equal(t, "partitions found by time", w.Partitions, len(offsets[recoverytest.TopicName]))
	for _, o := range offsets[recoverytest.TopicName] {
		must.Equal(t, "the offset for the time", 3, o.Offset)
	}
	// The consumer asks for the log starts, whose epochs have to be read from the batches after a restore.
	client.AddConsumeTopics(recoverytest.TopicName)
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Timeout)
	defer cancel()
	next := make([]int64, w.Partitions)
	for left := w.End() * int64(w.Partitions); left > 0; {
		fetches := client.PollFetches(ctx)
		must.Succeed(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			must.Equal(t, "offset", next[r.Partition], r.Offset)
			next[r.Partition]++
			left--
		})
	}
	w.atMost("GETs", w.gets.Load(), 3*int64(w.objects))
}
