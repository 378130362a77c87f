package journalbuckets_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// putCopies puts an object in chosen buckets, as a put may have.
func (s *session) putCopies(t *testing.T, buckets ...bucket.Bucket) string {
	key := s.keys.Journal()
	for _, b := range buckets {
		must.Succeed(t, b.Put(t.Context(), key, bucket.BytesBody(content)))
	}
	return key
}

func (s *session) mustRead(t *testing.T, key string) {
	t.Helper()
	part := make([]byte, 4)
	must.Succeed(t, s.Bucket().ReadAt(t.Context(), key, part, 5))
	must.Equal(t, "a range", content[5:9], part)
	must.Equal(t, "the object", content, must.Get(s.Bucket().Get(t.Context(), key))(t))
}

// otherURL returns another URL of a folder.
func otherURL(t *testing.T, url string) string {
	link := t.TempDir() + "/link"
	must.Succeed(t, os.Symlink(strings.TrimPrefix(url, "file://"), link))
	return "file://" + link
}

func TestAnySessionFindsAnObjectWhereverItIs(t *testing.T) {
	c := newCluster(t)
	writer := c.start(folders(t, 3)...)
	keys := []string{
		writer.putCopies(t, writer.given[0]), writer.putCopies(t, writer.given[2]), writer.putCopies(t, c.main),
	}
	for _, reader := range []*session{writer, c.start(), c.start(folders(t, 1)...), c.start(writer.urls[1])} {
		for _, key := range keys {
			reader.mustRead(t, key)
		}
		_, err := reader.Bucket().Get(t.Context(), writer.keys.Journal())
		must.Equal(t, "an object that is nowhere is not found", true, errors.Is(err, bucket.ErrNotFound))
	}
}

func TestASessionPrefersItsOwnURLAndDistrustsAnothers(t *testing.T) {
	c := newCluster(t)
	url := folders(t, 1)[0]
	writer := c.start(otherURL(t, url))
	key := writer.putCopies(t, writer.given[0])
	// The writer's URL leads to an empty folder from here on.
	must.Succeed(t, os.Remove(strings.TrimPrefix(writer.urls[0], "file://")))

	c.start(url).mustRead(t, key)
	_, err := c.newSession().Bucket().Get(t.Context(), key)
	mentions(t, err, "lacks the marker")
	must.Equal(t, "it counts as damage", false, segment.IsDamage(err))
}

func TestABucketThatFailsHidesNoCopyAndProvesNoneMissing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	s := c.start(folders(t, 3)...)
	// It is in the main bucket, so that every other one is asked first.
	key := s.putCopies(t, c.main)
	s.given[0].Before(hang)
	s.given[1].Before(refuse)
	s.mustRead(t, key)
	calls := len(s.given[0].Calls()) + len(s.given[1].Calls())
	s.mustRead(t, key)
	must.Equal(t, "calls to the buckets that failed", calls, len(s.given[0].Calls())+len(s.given[1].Calls()))

	s.given[0].Before(nil)
	s.mustRead(t, s.putCopies(t, s.given[0]))
	_, err := s.Bucket().Get(t.Context(), s.keys.Journal())
	mentions(t, err, "refused")
	must.Equal(t, "it counts as damage", false, segment.IsDamage(err))
	must.Equal(t, "only journal buckets are to blame", true, errors.Is(err, bucket.ErrCopiesOutOfReach))

	c.main.Before(refuse)
	_, err = s.Bucket().Get(t.Context(), key)
	must.Equal(t, "only journal buckets are to blame", false, errors.Is(err, bucket.ErrCopiesOutOfReach))
}

func TestADamagedCopyDoesNotHideAGoodOne(t *testing.T) {
	s := newCluster(t).start(folders(t, 2)...)
	read := func(key string) error {
		into := make([]byte, len(content))
		return bucket.ReadAnyCopy(t.Context(), s.Bucket(), key, 0, func(ctx context.Context, b bucket.Bucket) error {
			if err := b.ReadAt(ctx, key, into, 0); err != nil || bytes.Equal(into, content) {
				return err
			}
			return record.ErrCorrupt
		})
	}
	for damaged := range 2 {
		key := s.putCopies(t, s.given[0], s.given[1])
		for _, damage := range [][]byte{content[:3], bytes.ToUpper(content)} {
			must.Succeed(t, os.WriteFile(s.fileOf(damaged, key), damage, 0o600))
			must.Succeed(t, read(key))
		}
		must.Succeed(t, os.Remove(s.fileOf(1-damaged, key)))
		must.Equal(t, "the only copy is corrupt", true, errors.Is(read(key), record.ErrCorrupt))
	}
}

func TestAnySessionDeletesEveryCopy(t *testing.T) {
	c := newCluster(t)
	writer := c.start(folders(t, 3)...)
	key := writer.putCopies(t, writer.given[0], writer.given[1], writer.given[2], c.main)
	must.Succeed(t, c.start(writer.urls[1]).Bucket().Delete(t.Context(), []string{key}))
	must.Equal(t, "a copy is left", false, has(t, c.main, key) || writer.holders(key) != nil)
}

func TestAReadAsksPostgresOnlyIfItMayHaveMissedABucket(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	writer, reader := c.newSession(folders(t, 1)...), c.start()
	early := writer.putCopies(t, c.main)
	reader.mustRead(t, early)

	must.Succeed(t, writer.Start(t.Context()))
	late := writer.putCopies(t, writer.given[0])
	reader.mustRead(t, late)
	reader.db.Close()
	reader.mustRead(t, early)
	reader.mustRead(t, late)
}
