package journal

import (
	"testing"
	"time"
)

func TestInlineBudgetBoundsBytesAndCommits(t *testing.T) {
	const rate, seconds = 1 << 20, 10
	for _, size := range []int64{100, 50_000} {
		now := time.Unix(0, 0)
		budget, charged := newInlineBudget(rate, now), int64(0)
		for range seconds * 1000 {
			if now = now.Add(time.Millisecond); budget.take(size, 0, now) {
				budget.chargeCommit(size)
				charged += max(size, minCommitCharge)
			}
		}
		if charged < rate*seconds || charged > rate*seconds+rate/2 {
			t.Errorf("commits of %d bytes were let through for %d in %d seconds", size, charged, seconds)
		}
	}
}

func TestBusySendersLeaveBudgetForAQuietOne(t *testing.T) {
	for _, senders := range []int{1, 100} {
		now := time.Unix(0, 0)
		budget := newInlineBudget(1<<20, now)
		take := func(rate *recentRate) bool { return budget.take(1000, budget.busyness(rate.add(1000, now)), now) }
		busy := make([]recentRate, senders)
		for i := range 10_000 {
			take(&busy[i%senders])
		}
		if take(&busy[0]) || !take(&recentRate{}) {
			t.Errorf("%d busy senders left %.0f bytes", senders, budget.available(now))
		}
	}
}
