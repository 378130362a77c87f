package journalbuckets_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func TestWhichFailuresKeepABrokerFromStarting(t *testing.T) {
	fail := func(err error) func(context.Context, buckettest.Call) error {
		return func(context.Context, buckettest.Call) error { return err }
	}
	c := newCluster(t)
	known := c.start(folders(t, 3)...).urls
	for name, tc := range map[string]struct {
		urls   []string
		first  func(context.Context, buckettest.Call) error
		starts bool
	}{
		"one of three is down":          {known, refuse, true},
		"one of three is gone":          {known, fail(bucket.ErrNoBucket), true},
		"the only one is down":          {known[:1], refuse, true},
		"one of three new ones is down": {folders(t, 3), refuse, true},
		"one of two new ones is down":   {folders(t, 2), refuse, false},
		"a new one does not exist":      {folders(t, 3), fail(bucket.ErrNoBucket), false},
		"one denies access":             {known, fail(bucket.ErrDenied), false},
	} {
		s := c.newSession(tc.urls...)
		s.given[0].Before(tc.first)
		if err := s.Start(t.Context()); (err == nil) != tc.starts {
			t.Errorf("%s: got %v", name, err)
		} else if tc.starts {
			s.mustRead(t, s.put(t))
			must.Equal(t, name+": puts to it", 0, s.given[0].Count(buckettest.Put))
		}
	}
}

// Race: an object is put in a bucket of which Postgres has no record, so that no other broker would look there.
func TestNothingGoesToABucketUntilPostgresKnowsIt(t *testing.T) {
	c := newCluster(t)
	s := c.newSession(folders(t, 1)...)
	conn := must.Get(pgx.Connect(t.Context(), c.postgresURL))(t)
	defer func() { _ = conn.Close(t.Context()) }()
	must.Get(conn.Exec(t.Context(), `ALTER TABLE journal_buckets ADD CONSTRAINT failing CHECK (false)`))(t)
	must.Succeed(t, s.Start(t.Context()))
	key := s.put(t)
	must.Equal(t, "it is in the main bucket alone", true, has(t, c.main, key) && s.holders(key) == nil)
}

func TestAPrefixHasOneUse(t *testing.T) {
	c, urls := newCluster(t), folders(t, 3)
	mentions(t, c.newSession(urls[0], otherURL(t, urls[0])).Start(t.Context()), "it is the same bucket as")
	mentions(t, newCluster(t).newSession(urls[0]).Start(t.Context()), "the journal of another cluster")

	s := c.start(urls[1])
	_, err := binding.Bind(t.Context(), s.db.Identity, s.given[0])
	mentions(t, err, "a cluster's --journal-bucket")

	s = c.newSession(urls[2])
	must.Get(binding.Bind(t.Context(), s.db.Identity, s.given[0]))(t)
	mentions(t, s.Start(t.Context()), "it is the --bucket of")
}

// beforeFirstPut runs meanwhile between a session's look for markers and its put of one.
func (s *session) beforeFirstPut(meanwhile func()) {
	once := sync.OnceFunc(meanwhile)
	s.given[0].Before(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put {
			once()
		}
		return nil
	})
}

// Race: two clusters find a prefix empty, and both mark it.
func TestOfTwoClustersThatMarkAPrefixOneWithdraws(t *testing.T) {
	url, winner := folders(t, 1)[0], newCluster(t)
	first, late := winner.newSession(url), newCluster(t).newSession(url)
	var firstError error
	late.beforeFirstPut(func() { firstError = first.Start(t.Context()) })
	must.Equal(t, "the later is refused", true, errors.Is(late.Start(t.Context()), binding.ErrTaken))
	must.Succeed(t, firstError)
	winner.start(url)
}

// Race: two brokers of a cluster find a prefix empty, and each gives it an id.
func TestABucketThatTwoBrokersMarkedIsKnownByBothIDs(t *testing.T) {
	c, url := newCluster(t), folders(t, 1)[0]
	first, late := c.newSession(otherURL(t, url)), c.newSession(otherURL(t, url))
	var firstError error
	late.beforeFirstPut(func() { firstError = first.Start(t.Context()) })
	must.Succeed(t, errors.Join(late.Start(t.Context()), firstError))
	reader := c.start(url)
	for _, writer := range []*session{first, late} {
		key := writer.putCopies(t, writer.given[0])
		must.Succeed(t, os.Remove(strings.TrimPrefix(writer.urls[0], "file://")))
		reader.mustRead(t, key)
	}
}

func TestAnEmptiedBucketKeepsItsID(t *testing.T) {
	c := newCluster(t)
	writer := c.start(folders(t, 1)...)
	must.Succeed(t, os.RemoveAll(strings.TrimPrefix(writer.urls[0], "file://")))
	c.start(writer.urls...)
	c.start().mustRead(t, writer.putCopies(t, writer.given[0]))
}
