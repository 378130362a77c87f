package cold_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
)

const journalObjectBytes = 1 << 20

// journalReader is a Journal on a bucket whose objects all have the same bytes.
type journalReader struct {
	*cold.Journal
	t       *testing.T
	bucket  *buckettest.Faulty
	data    []byte
	objects int
}

func newJournalReader(t *testing.T, cacheBytes int64, timeout time.Duration) *journalReader {
	t.Parallel()
	j := &journalReader{t: t, bucket: buckettest.Wrap(buckettest.New(t)), data: make([]byte, journalObjectBytes)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(j.data)
	j.Journal = cold.NewJournal(j.bucket, cacheBytes, timeout)
	t.Cleanup(j.Close)
	return j
}

func (j *journalReader) put(to bucket.Bucket) hot.Object {
	j.objects++
	o := hot.Object{Key: fmt.Sprint("object-", j.objects), Size: journalObjectBytes}
	must.Succeed(j.t, to.Put(j.t.Context(), o.Key, bucket.BytesBody(j.data)))
	return o
}

func (j *journalReader) consume(o hot.Object, start, end int64) error {
	return j.Consume(j.t.Context(), o, []cold.Range{{Start: start, End: end}}, func(_ int, data []byte) error {
		if !bytes.Equal(data, j.data[start:end]) {
			return errors.New("other bytes")
		}
		return nil
	})
}

func (j *journalReader) gets() int { return j.bucket.Count(buckettest.Read) }

func TestConsumersShareTheGetsOfAJournalObject(t *testing.T) {
	j := newJournalReader(t, 8<<20, must.Timeout)
	together := func(o hot.Object, count, size, step int64) {
		var consumers sync.WaitGroup
		for i := range count {
			consumers.Go(func() {
				if err := j.consume(o, i*step, i*step+size); err != nil {
					t.Error(err)
				}
			})
		}
		consumers.Wait()
	}
	together(j.put(j.bucket), 10, journalObjectBytes/3, 0)
	must.Equal(t, "GETs for ten consumers of the same third of an object", 1, j.gets())
	together(j.put(j.bucket), 3, journalObjectBytes/3, journalObjectBytes/3)
	must.Equal(t, "GETs for consumers of a third each", 2, j.gets()-1)
	together(j.put(j.bucket), 100, 100, 10_000)
	must.Equal(t, "GETs for a hundred consumers of a little each", 3, j.gets()-3)
}

func TestAConsumerOfALittleDownloadsNoMore(t *testing.T) {
	j := newJournalReader(t, 8<<20, must.Timeout)
	o := j.put(j.bucket)
	// A GET of any more would find the object too short.
	o.Size *= 2
	must.Succeed(t, j.consume(o, 1000, 2000))
	// Nor does one of half an object, if it is alone there.
	half := j.put(j.bucket)
	half.Size *= 2
	must.Succeed(t, j.consume(half, 0, journalObjectBytes))
	must.Succeed(t, j.Read(t.Context(), o, 0, journalObjectBytes, func([]byte) error { return nil }))
}

func TestAnObjectThatWasUploadedOrReadAheadNeedsNoOtherGet(t *testing.T) {
	j := newJournalReader(t, 8<<20, must.Timeout)
	o := j.put(j.Uploads())
	j.ReadAhead(cold.Demand{Object: o, Range: cold.Range{End: 100}, Bytes: 100})
	must.Eventually(t, "an upload from before any consumer is read ahead", func() bool { return j.gets() == 1 })
	must.Succeed(t, j.consume(o, 0, 100))
	must.Succeed(t, j.consume(j.put(j.Uploads()), 0, 100))
	must.Equal(t, "GETs", 1, j.gets())
}

func TestTheCacheOfJournalObjectsIsBounded(t *testing.T) {
	j := newJournalReader(t, 5*journalObjectBytes/2, must.Timeout)
	objects := []hot.Object{j.put(j.bucket), j.put(j.bucket), j.put(j.bucket)}
	for _, i := range []int{0, 1, 2, 2, 1, 0} {
		must.Succeed(t, j.consume(objects[i], 0, journalObjectBytes))
	}
	must.Equal(t, "GETs", 4, j.gets())
}

func TestRaceAGetFailsAfterItsConsumerHasStoppedWaiting(t *testing.T) {
	j := newJournalReader(t, 8<<20, must.Timeout)
	o, refused, gone := j.put(j.bucket), errors.New("refused"), make(chan struct{})
	j.bucket.Before(func(context.Context, buckettest.Call) error { <-gone; return refused })
	hurried, cancel := context.WithCancel(t.Context())
	cancel()
	err := j.Consume(hurried, o, []cold.Range{{End: 100}}, nil)
	must.Equal(t, "the wait was cancelled", true, errors.Is(err, context.Canceled))
	close(gone)
	must.Eventually(t, "the consumer learns of the failure without waiting", func() bool {
		return errors.Is(j.Consume(hurried, o, []cold.Range{{End: 100}}, nil), refused)
	})
	must.Equal(t, "GETs", 1, j.gets())
	j.bucket.Before(nil)
	must.Succeed(t, j.consume(o, 0, 100))
}

func TestAConsumerDoesNotWaitForABucketThatHangs(t *testing.T) {
	j := newJournalReader(t, 8<<20, 10*time.Millisecond)
	o, healed := j.put(j.bucket), make(chan struct{})
	j.bucket.Before(func(context.Context, buckettest.Call) error { <-healed; return nil })
	err := j.consume(o, 0, 100)
	close(healed)
	must.Equal(t, "the bucket is called slow", true, errors.Is(err, cold.ErrSlow))
	must.Eventually(t, "the GET has gone on", func() bool { return j.consume(o, 0, 100) == nil })
	must.Equal(t, "GETs", 1, j.gets())
}
