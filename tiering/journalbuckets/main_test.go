package journalbuckets_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journalbuckets"
	"github.com/varvelog/varve/tiering/segment"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

var content = []byte("some batches")

// cluster is a database and a main bucket.
type cluster struct {
	t           *testing.T
	id          uuid.UUID
	postgresURL string
	main        *buckettest.Faulty
}

func newCluster(t *testing.T) *cluster {
	return &cluster{t, uuid.New(), metadatatest.URL(t), buckettest.Wrap(buckettest.New(t))}
}

// folders returns the URLs of new, empty buckets.
func folders(t *testing.T, count int) (urls []string) {
	for range count {
		urls = append(urls, "file://"+t.TempDir())
	}
	return urls
}

// session is a session's journal buckets. Its calls to those that it is given can be counted and failed.
type session struct {
	*journalbuckets.Set
	db    *metadata.Database
	keys  *segment.Keys
	urls  []string
	given []*buckettest.Faulty
}

func (c *cluster) newSession(urls ...string) *session {
	t := c.t
	s := &session{db: must.Get(metadata.Open(t.Context(), c.postgresURL))(t), urls: urls}
	t.Cleanup(s.db.Close)
	lease := must.Get(s.db.OpenSession(t.Context(), metadata.Registration{Lease: time.Hour}))(t)
	t.Cleanup(lease.Disconnect)
	s.keys = segment.NewKeys(lease.ID())
	given := must.Get(journalbuckets.Open(t.Context(), "", urls))(t)
	for i := range given {
		s.given = append(s.given, buckettest.Wrap(given[i].Bucket))
		given[i].Bucket = s.given[i]
	}
	s.Set = journalbuckets.New(journalbuckets.Config{
		Main: c.main, Given: given, Cluster: c.id, Store: s.db.JournalBuckets, Inspect: bucketcheck.Require,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), Metrics: metrics.New().JournalBuckets,
	})
	return s
}

func (c *cluster) start(urls ...string) *session {
	s := c.newSession(urls...)
	must.Succeed(c.t, s.Start(c.t.Context()))
	return s
}

// put stores a new journal object, and returns its key.
func (s *session) put(t *testing.T) string {
	t.Helper()
	key := s.keys.Journal()
	must.Succeed(t, s.Bucket().Put(t.Context(), key, bucket.BytesBody(content)))
	return key
}

func (s *session) fileOf(given int, key string) string {
	return strings.TrimPrefix(s.urls[given], "file://") + "/" + key
}

// holders returns the positions of the given buckets that have an object.
func (s *session) holders(key string) (positions []int) {
	for i := range s.urls {
		if _, err := os.Stat(s.fileOf(i, key)); err == nil {
			positions = append(positions, i)
		}
	}
	return positions
}

func has(t *testing.T, b bucket.Bucket, key string) bool {
	_, err := b.Get(t.Context(), key)
	return err == nil
}

func refuse(context.Context, buckettest.Call) error {
	return &net.OpError{Op: "dial", Err: errors.New("connection refused")}
}

func hang(ctx context.Context, _ buckettest.Call) error {
	<-ctx.Done()
	return ctx.Err()
}

func mentions(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}
