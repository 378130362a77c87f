package cold

import (
	"sync"
	"time"

	"github.com/varvelog/varve/tiering/segment"
)

// failureMemory is how long a failed GET says anything about the bucket, if no other is in flight.
const failureMemory = time.Second

// unanswered tells for how long the bucket has been down, whether its GETs fail or hang.
type unanswered struct {
	mu sync.Mutex
	// since is when the first GET began that no answer has followed, or zero. endedAt is when the last GET ended.
	since, endedAt time.Time
	inFlight       int
}

// during makes a GET. That an object is missing or short counts as an answer.
func (u *unanswered) during(get func() error) error {
	u.mu.Lock()
	if !u.isCurrent() {
		u.since = time.Now()
	}
	u.inFlight++
	u.mu.Unlock()
	err := get()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.inFlight, u.endedAt = u.inFlight-1, time.Now()
	if err == nil || segment.IsDamage(err) {
		u.since = time.Time{}
	}
	return err
}

func (u *unanswered) isCurrent() bool {
	return !u.since.IsZero() && (u.inFlight > 0 || time.Since(u.endedAt) < failureMemory)
}

func (u *unanswered) duration() time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.isCurrent() {
		return 0
	}
	return time.Since(u.since)
}

// UnansweredFor returns how long the bucket's GETs have all been failing or hanging, or 0.
func (r *Reader) UnansweredFor() time.Duration { return r.unanswered.duration() }
