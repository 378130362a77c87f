package cold

import (
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/tiering/segment"
)

// unanswered tells for how long the bucket has been down, whether its GETs fail or hang.
type unanswered struct {
	// since is when the first GET began that no answer has followed, or nil.
	since atomic.Pointer[time.Time]
}

// during makes a GET. That an object is missing or short counts as an answer.
func (u *unanswered) during(get func() error) error {
	u.since.CompareAndSwap(nil, new(time.Now()))
	err := get()
	if err == nil || segment.IsDamage(err) {
		u.since.Store(nil)
	}
	return err
}

func (u *unanswered) duration() time.Duration {
	if since := u.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// UnansweredFor returns how long ago the first GET began that no answer from the bucket has followed, or 0.
func (r *Reader) UnansweredFor() time.Duration { return r.unanswered.duration() }
