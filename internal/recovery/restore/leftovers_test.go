package restore_test

import (
	"testing"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// plantLeftovers puts a journal object and a segment without its index in the bucket.
func (s site) plantLeftovers() []string {
	names := segment.NewKeys(uuid.New())
	keys := []string{names.Journal(), names.Segment(segment.Header{End: 1})}
	for _, key := range keys {
		must.Succeed(s.t, s.Bucket.Put(s.t.Context(), key, bucket.BytesBody([]byte("records"))))
	}
	return keys
}

func (s site) holds(keys []string) (n int) {
	for _, key := range keys {
		if _, err := s.Bucket.Get(s.t.Context(), key); err == nil {
			n++
		}
	}
	return n
}

func TestTheOldDatabasesLeftoversGoAfterAWeek(t *testing.T) {
	old := newSite(t)
	old.create("t", 1, nil)
	old.produce(old.client, "t", 0, "a")
	old.Stop()
	keys := old.plantLeftovers()
	s, _ := old.restored(collecting)
	s.Exec(`UPDATE garbage SET queued_at = queued_at - interval '6 days'`)
	brokertest.Eventually(t, "all that is due has gone", func() bool {
		return s.Int(`SELECT count(*) FROM garbage WHERE queued_at <= now()`) == 0
	})
	must.Equal(t, "objects left after 6 days", 2, s.holds(keys))
	s.Exec(`UPDATE garbage SET queued_at = queued_at - interval '1 day'`)
	brokertest.Eventually(t, "they are deleted", func() bool { return s.holds(keys) == 0 })
	must.Equal(t, "the log", "0:a", s.read("t", 0, "a"))
	s.requireSound()
}

func TestLeftoversStayIfTheBucketHasAGap(t *testing.T) {
	old := newSite(t)
	old.create("t", 1, nil)
	old.Stop()
	old.plant(3, 4, 0, 3)
	keys := old.plantLeftovers()
	s, _ := old.restored()
	must.Equal(t, "objects queued", 0, s.Int(`SELECT count(*) FROM garbage WHERE key = ANY($1)`, keys))
}
