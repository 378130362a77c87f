package journal

import (
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// allowance is a token bucket that can be read, earned into and overdrawn.
type allowance struct {
	perSecond, limit, level float64
	at                      time.Time
}

func (a *allowance) available(now time.Time) float64 {
	if now.After(a.at) {
		a.add(now.Sub(a.at).Seconds() * a.perSecond)
		a.at = now
	}
	return a.level
}

func (a *allowance) add(tokens float64) { a.level = max(-a.limit, min(a.limit, a.level+tokens)) }

// until returns how long it takes for the level to reach tokens.
func (a *allowance) until(tokens float64, now time.Time) time.Duration {
	missing := tokens - a.available(now)
	switch {
	case missing <= 0:
		return 0
	case tokens > a.limit || a.perSecond <= 0:
		return never
	default:
		return time.Duration(math.Ceil(missing / a.perSecond * float64(time.Second)))
	}
}

// minCommitCharge makes the budget bound commits as well as bytes.
const minCommitCharge = 4 << 10

// inlineBudget is a broker's share of the bytes that may go into Postgres. A
// quarter of it is held back for quiet partitions, which busy ones cannot use.
type inlineBudget struct {
	allowance
	quietBytes int64
}

func newInlineBudget(clusterRate int64, now time.Time) inlineBudget {
	burst := float64(clusterRate) / 4
	return inlineBudget{allowance{perSecond: float64(clusterRate), limit: burst, level: burst, at: now}, clusterRate / 8}
}

func (b *inlineBudget) heldBack() float64 { return b.limit / 4 }

// isQuiet counts size toward the stream's current second.
func (b *inlineBudget) isQuiet(s *Stream, size int64, now time.Time) bool {
	if now.Sub(s.recentSince) > time.Second {
		// Half is carried over, so that a busy stream does not look quiet each second.
		s.recentBytes, s.recentSince = s.recentBytes>>min(now.Sub(s.recentSince)/time.Second, 62), now
	}
	s.recentBytes += size
	return s.recentBytes <= b.quietBytes
}

func (b *inlineBudget) take(size int64, quiet bool, now time.Time) bool {
	needed := float64(size)
	if !quiet {
		needed += b.heldBack()
	}
	if b.available(now) < needed {
		return false
	}
	b.add(-float64(size))
	return true
}

// takeUpTo takes what a busy partition may of size, and returns how much that is.
func (b *inlineBudget) takeUpTo(size int64, now time.Time) int64 {
	taken := max(0, min(size, int64(b.available(now)-b.heldBack())))
	b.add(-float64(taken))
	return taken
}

// untilAffordable returns how long a busy partition must wait to take size.
func (b *inlineBudget) untilAffordable(size int64, now time.Time) time.Duration {
	return b.until(float64(size)+b.heldBack(), now)
}

// chargeCommit tops up the charge for a commit whose bytes have been paid for.
func (b *inlineBudget) chargeCommit(size int64) { b.add(-float64(max(0, minCommitCharge-size))) }
