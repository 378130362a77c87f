package journal

import (
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// tokenBucket is a rate limit. Its level rises by perSecond up to limit, and may be overdrawn down to -limit.
type tokenBucket struct {
	perSecond, limit, level float64
	at                      time.Time
}

func (t *tokenBucket) available(now time.Time) float64 {
	if now.After(t.at) {
		t.add(now.Sub(t.at).Seconds() * t.perSecond)
		t.at = now
	}
	return t.level
}

func (t *tokenBucket) add(tokens float64) { t.level = max(-t.limit, min(t.limit, t.level+tokens)) }

// until returns how long it takes for the level to reach tokens.
func (t *tokenBucket) until(tokens float64, now time.Time) time.Duration {
	missing := tokens - t.available(now)
	switch {
	case missing <= 0:
		return 0
	case tokens > t.limit || t.perSecond <= 0:
		return never
	default:
		return time.Duration(math.Ceil(missing / t.perSecond * float64(time.Second)))
	}
}

// minCommitCharge is the least that a commit costs, so that the budget bounds commits as well as bytes.
const minCommitCharge = 4 << 10

// inlineBudget is a broker's share of the bytes of records that may go into Postgres. Up to a quarter of its burst is
// kept from a sender, the more the busier it is, so that it cannot push a quieter one's batches off the quick route.
type inlineBudget struct {
	tokenBucket
	// busyBytes is how much a sender must write in about a second to be kept from the whole reserve.
	busyBytes int64
}

func newInlineBudget(clusterRate int64, now time.Time) inlineBudget {
	burst := float64(clusterRate) / 4
	tokens := tokenBucket{perSecond: float64(clusterRate), limit: burst, level: burst, at: now}
	return inlineBudget{tokenBucket: tokens, busyBytes: max(clusterRate/8, 1)}
}

func (b *inlineBudget) quietReserve() float64 { return b.limit / 4 }

// recentRate counts about how many bytes a sender has written in the last second.
type recentRate struct {
	bytes int64
	since time.Time
}

// add counts size, and returns the new count.
func (r *recentRate) add(size int64, now time.Time) int64 {
	if now.Sub(r.since) > time.Second {
		// The count halves each second. If it were reset, a busy sender would look quiet once a second.
		r.bytes >>= min(now.Sub(r.since)/time.Second, 62)
		r.since = now
	}
	r.bytes += size
	return r.bytes
}

// busyness returns how busy a sender with that recentRate is, from 0 up to 1.
func (b *inlineBudget) busyness(recentBytes int64) float64 {
	return min(1, float64(recentBytes)/float64(b.busyBytes))
}

// take takes size from the budget, and reports false if that much is not there for a sender of that busyness.
func (b *inlineBudget) take(size int64, busyness float64, now time.Time) bool {
	needed := float64(size) + busyness*b.quietReserve()
	if b.available(now) < needed {
		return false
	}
	b.add(-float64(size))
	return true
}

// takeUpTo takes as much of size as is there outside the reserve, and returns how much that is.
func (b *inlineBudget) takeUpTo(size int64, now time.Time) int64 {
	taken := max(0, min(size, int64(b.available(now)-b.quietReserve())))
	b.add(-float64(taken))
	return taken
}

// untilAffordable returns how long a busy sender must wait to take size.
func (b *inlineBudget) untilAffordable(size int64, now time.Time) time.Duration {
	return b.until(float64(size)+b.quietReserve(), now)
}

// chargeCommit takes the rest of minCommitCharge for a commit whose size has already been taken.
func (b *inlineBudget) chargeCommit(size int64) { b.add(-float64(max(0, minCommitCharge-size))) }
