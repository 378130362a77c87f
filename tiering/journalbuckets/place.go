package journalbuckets

import (
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/tiering/bucket"
)

// health is what the last requests have shown of a journal bucket.
type health int

const (
	// unverified means that its marker has not been looked for yet.
	unverified health = iota
	up
	// down means that it has failed, and must be verified again before it gets objects.
	down
)

// paceLifetime is how long a measured pace counts. A bucket that was passed over for being slow then gets another try.
const paceLifetime = 30 * time.Second

// place is one journal bucket under one URL.
type place struct {
	url string
	// bucket is nil if this broker cannot open the URL, and openError then says why.
	bucket    bucket.Bucket
	openError error
	// given says that the bucket is one of this broker's own, to which it writes.
	given bool
	log   *outage.Reporter
	// recordedID is the id in this session's row for the bucket, if Postgres has one. Only connect uses it.
	recordedID uuid.UUID

	// Set.mu protects the rest.
	ids    []uuid.UUID
	health health
	// overtaken says that a put was given up for another bucket's, so Run must find out whether this one still answers.
	overtaken bool
	// pace is the moving average of how long a put takes for each unit of weightOf, as of pacedAt.
	pace    time.Duration
	pacedAt time.Time
}

// explain says what to do about a failure, unless the bucket is not its cause.
func (p *place) explain(failure error) error {
	if errors.Is(failure, errPostgres) {
		return failure
	}
	return bucket.Explain(p.url, failure)
}

// paceAt returns the pace, or zero if none has been measured lately.
func (p *place) paceAt(now time.Time) time.Duration {
	if now.Sub(p.pacedAt) > paceLifetime {
		return 0
	}
	return p.pace
}

// weightOf returns how many times as long as a tiny object one of this size takes to put, roughly.
func weightOf(size int64) int64 { return 1 + size/(512<<10) }

// notePut takes the time of a put into the pace. A put that was cancelled only shows that it would have taken longer.
func (s *Set) notePut(p *place, size int64, took time.Duration, finished bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, pace := time.Now(), took/time.Duration(weightOf(size))
	switch usual := p.paceAt(now); {
	case finished && usual > 0:
		p.pace, p.pacedAt = usual+(pace-usual)/4, now
	case pace > usual:
		p.pace, p.pacedAt = pace, now
	}
}

func (s *Set) noteOvertaken(p *place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.overtaken = true
}

func (s *Set) idsOf(p *place) []uuid.UUID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.ids
}

func (s *Set) healthOf(p *place) health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.health
}

// setHealth marks a place as up if failure is nil, and otherwise as down.
func (s *Set) setHealth(p *place, failure error) {
	s.mu.Lock()
	p.health, p.overtaken = up, false
	if failure != nil {
		p.health = down
	}
	if p.given {
		s.config.Metrics.SetUp(p.url, failure == nil)
	}
	s.mu.Unlock()
	if failure == nil {
		p.log.Worked()
	} else {
		p.log.Failed(p.explain(failure))
	}
}
