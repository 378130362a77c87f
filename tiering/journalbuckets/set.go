// Package journalbuckets keeps journal objects in stores that are faster than the main bucket. Start with Set.Bucket,
// which is the main bucket with the keys of journal objects sent elsewhere, so that its users need know nothing of
// that.
//
// A broker puts an object in two of the journal buckets that it is given, or in the one if it is given only one. If too
// few take it, it goes to the main bucket, which spans zones and so counts for both copies (put.go).
//
// Before a session puts anything in a journal bucket, it marks the bucket and records it in Postgres (connect.go). An
// object's key names its session, so any broker can find the copies, whatever its own flags say (read.go, delete.go).
// It knows a bucket by the id in its marker, and reaches it by its own URL if it has one, or else by the writer's.
// A broker that can do neither does not start (start.go).
package journalbuckets

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// mostCopies is how many journal buckets must have an object if a broker is given that many.
	mostCopies = 2
	// maxOthers bounds how many of other sessions' journal buckets are kept open.
	maxOthers = 64
	// maxWriters bounds the sessions whose journal buckets are remembered.
	maxWriters = 1024
)

// Opened is a journal bucket and the URL by which it was opened.
type Opened struct {
	URL    string
	Bucket bucket.Bucket
}

// Open checks the URLs of journal buckets, also against that of the main bucket if it is not empty. It sends no
// request.
func Open(ctx context.Context, mainURL string, urls []string) ([]Opened, error) {
	var given []Opened
	var earlier []string
	if mainURL != "" {
		earlier = append(earlier, mainURL)
	}
	for _, url := range urls {
		opened, err := bucket.OpenJournal(ctx, url)
		for i := 0; err == nil && i < len(earlier); i++ {
			err = bucket.RequireApart(earlier[i], url)
		}
		if err != nil {
			return nil, fmt.Errorf("--journal-bucket: %w", err)
		}
		given, earlier = append(given, Opened{url, opened}), append(earlier, url)
	}
	return given, nil
}

// Config is what a Set needs.
type Config struct {
	Main bucket.Bucket
	// Given are the journal buckets of the command line.
	Given   []Opened
	Cluster uuid.UUID
	// Store is that of the session which puts objects.
	Store metadata.JournalBucketStore
	// Inspect fails if a marked bucket would not keep objects and give them back. Only Start and Run call it.
	Inspect func(context.Context, bucket.Bucket, *slog.Logger) error
	Logger  *slog.Logger
	Metrics *metrics.JournalBuckets
}

// Set is the journal buckets as one session sees them. It is safe for concurrent use.
type Set struct {
	config Config
	given  []*place
	// ofWriters has the rows of the sessions whose objects have been read, so that a read that succeeds need not ask
	// Postgres.
	ofWriters *lru.Cache[model.SessionID, []model.JournalBucket]

	// mu protects others and the state of every place. It is never held during a request.
	mu sync.Mutex
	// others are the buckets that only other sessions were given.
	others map[otherKey]*place
}

type otherKey struct {
	id  uuid.UUID
	url string
}

// New returns a set that puts journal objects in the main bucket until Start or Run has connected to the given ones.
func New(c Config) *Set {
	s := &Set{config: c, others: map[otherKey]*place{}}
	s.ofWriters, _ = lru.New[model.SessionID, []model.JournalBucket](maxWriters) // Only a size below 1 is an error.
	for _, given := range c.Given {
		p := s.newPlace(given.URL)
		p.given, p.bucket = true, given.Bucket.Metered(c.Metrics.Requests)
		s.given = append(s.given, p)
		c.Metrics.SetUp(p.url, false)
	}
	return s
}

func (s *Set) newPlace(url string) *place {
	return &place{url: url, log: outage.NewReporter(s.config.Logger, "journal bucket "+url)}
}

// copies returns how many journal buckets must have an object.
func (s *Set) copies() int { return min(mostCopies, len(s.given)) }

// placeOf returns the way to the bucket that a row names. It sends no request.
func (s *Set) placeOf(ctx context.Context, row model.JournalBucket) *place {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.given, func(p *place) bool { return slices.Contains(p.ids, row.ID) }); i >= 0 {
		return s.given[i]
	}
	key := otherKey{row.ID, row.URL}
	if p := s.others[key]; p != nil {
		return p
	}
	p := s.newPlace(row.URL)
	p.ids = []uuid.UUID{row.ID}
	opened, err := bucket.OpenJournal(ctx, row.URL)
	if err != nil {
		p.openError = err
		return p
	}
	if len(s.others) >= maxOthers {
		clear(s.others)
	}
	p.bucket, s.others[key] = opened.Metered(s.config.Metrics.Requests), p
	return p
}

// ByBucket groups rows by the bucket that they name, and keeps their order.
func ByBucket(rows []model.JournalBucket) (groups [][]model.JournalBucket) {
	positions := map[uuid.UUID]int{}
	for _, row := range rows {
		if _, seen := positions[row.ID]; !seen {
			positions[row.ID], groups = len(groups), append(groups, nil)
		}
		groups[positions[row.ID]] = append(groups[positions[row.ID]], row)
	}
	return groups
}

// Reach returns the bucket that a group of ByBucket names, under the first URL by which it shows its marker.
func (s *Set) Reach(ctx context.Context, rows []model.JournalBucket) (Opened, error) {
	var tried []string
	var failure error
	for _, row := range rows {
		p := s.placeOf(ctx, row)
		if slices.Contains(tried, p.url) {
			continue
		}
		err := s.requireMarker(ctx, p, row.ID)
		if err == nil {
			return Opened{p.url, p.bucket}, nil
		}
		tried, failure = append(tried, p.url), cmp.Or(failure, bucket.Explain(p.url, err))
	}
	return Opened{}, failure
}

// Bucket returns the main bucket, with journal objects put in the journal buckets, and read and deleted wherever they
// are. It lists only the main bucket, and counts only that under Metered.
func (s *Set) Bucket() bucket.Bucket { return router{s.config.Main, s} }

// router passes the calls that it does not define to the main bucket.
type router struct {
	bucket.Bucket
	set *Set
}

func (r router) Metered(counters *metrics.Bucket) bucket.Bucket {
	return router{r.Bucket.Metered(counters), r.set}
}

// writerOf returns the session that wrote a journal object. It reports false for any other key.
func writerOf(key string) (model.SessionID, bool) {
	if !strings.HasPrefix(key, segment.JournalFolder) {
		return model.SessionID{}, false
	}
	return segment.WriterOf(key)
}
