package journalbuckets_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

const (
	fast = 5 * time.Millisecond
	slow = 100 * time.Millisecond
)

// simulate runs test on a simulated clock, by which the journal buckets are fast and the main bucket is slow.
func simulate(t *testing.T, buckets int, test func(*testing.T, *cluster, *session)) {
	c := newCluster(t)
	s := c.start(folders(t, buckets)...)
	c.main.Delay(slow, 0)
	for _, b := range s.given {
		b.Delay(fast, 0)
	}
	synctest.Test(t, func(t *testing.T) {
		var running sync.WaitGroup
		running.Go(func() { _ = s.Run(t.Context()) })
		t.Cleanup(running.Wait)
		test(t, c, s)
	})
}

// timedPut returns the key of a new object, and how long its put took on the simulated clock.
func (s *session) timedPut(t *testing.T) (string, time.Duration) {
	began := time.Now()
	return s.put(t), time.Since(began)
}

func TestAnObjectGoesToTwoBucketsOrToTheOnlyOne(t *testing.T) {
	for buckets, want := range map[int]int{1: 1, 2: 2, 3: 2} {
		simulate(t, buckets, func(t *testing.T, c *cluster, s *session) {
			for range 5 {
				key, took := s.timedPut(t)
				must.Equal(t, "copies", want, len(s.holders(key)))
				must.Equal(t, "time", fast, took)
			}
			must.Equal(t, "calls to the main bucket", 0, len(c.main.Calls()))
			pack := "packs/0.log"
			must.Succeed(t, s.Bucket().Put(t.Context(), pack, bucket.BytesBody(content)))
			must.Equal(t, "a pack is in the main bucket alone", true, has(t, c.main, pack) && s.holders(pack) == nil)

			calls := len(s.given[0].Calls())
			time.Sleep(time.Hour)
			must.Equal(t, "calls after an idle hour", calls, len(s.given[0].Calls()))
		})
	}
}

func TestTheLossOfOneBucketOfThreeDelaysOnePutALittle(t *testing.T) {
	for name, tc := range map[string]struct {
		fault func(context.Context, buckettest.Call) error
		first time.Duration
	}{"refusing": {refuse, fast}, "silent": {hang, 4 * fast}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, c *cluster, s *session) {
				s.put(t)
				s.put(t)
				s.given[0].Before(tc.fault)
				want := tc.first
				for range 12 {
					key, took := s.timedPut(t)
					must.Equal(t, "holders", []int{1, 2}, s.holders(key))
					must.Equal(t, "time", want, took)
					want = fast
					time.Sleep(10 * time.Second)
				}
				must.Equal(t, "calls to the main bucket", 0, len(c.main.Calls()))

				s.given[0].Before(nil)
				time.Sleep(time.Minute)
				must.Equal(t, "holders once it is back", []int{0, 1}, s.holders(s.put(t)))
			})
		})
	}
}

func TestTheMainBucketStandsInWhenTooFewTakeAnObject(t *testing.T) {
	for name, tc := range map[string]struct {
		buckets, lost int
		fault         func(context.Context, buckettest.Call) error
		first         time.Duration
	}{
		"the only one refuses":    {1, 1, refuse, slow},
		"one of two refuses":      {2, 1, refuse, slow},
		"two of three are silent": {3, 2, hang, 500*time.Millisecond + slow},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, tc.buckets, func(t *testing.T, c *cluster, s *session) {
				for _, b := range s.given[:tc.lost] {
					b.Before(tc.fault)
				}
				for _, want := range []time.Duration{tc.first, slow} {
					key, took := s.timedPut(t)
					must.Equal(t, "it is in the main bucket", true, has(t, c.main, key))
					must.Equal(t, "time", want, took.Round(time.Millisecond))
				}
			})
		})
	}
}

func TestOneCopyIsNeverEnough(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster, s *session) {
		for _, b := range []*buckettest.Faulty{s.given[1], s.given[2], c.main} {
			b.Before(refuse)
		}
		for range 2 {
			mentions(t, s.Bucket().Put(t.Context(), s.keys.Journal(), bucket.BytesBody(content)), "refused")
		}
	})
}

// Race: the caller reuses the body while a put that has lost is still reading it.
func TestPutWaitsForThePutsThatItGivesUp(t *testing.T) {
	simulate(t, 3, func(t *testing.T, _ *cluster, s *session) {
		var ended atomic.Bool
		s.given[0].Before(func(ctx context.Context, call buckettest.Call) error {
			defer ended.Store(true)
			defer time.Sleep(time.Millisecond)
			return hang(ctx, call)
		})
		s.put(t)
		must.Equal(t, "the put that lost has ended", true, ended.Load())
	})
}

func TestACancelledPutDoesNotCountAgainstItsBuckets(t *testing.T) {
	simulate(t, 2, func(t *testing.T, c *cluster, s *session) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(fast/2, cancel)
		err := s.Bucket().Put(ctx, s.keys.Journal(), bucket.BytesBody(content))
		must.Equal(t, "it is cancelled", true, errors.Is(err, context.Canceled))
		must.Equal(t, "holders of the next", []int{0, 1}, s.holders(s.put(t)))
		must.Equal(t, "calls to the main bucket", 0, len(c.main.Calls()))
	})
}
