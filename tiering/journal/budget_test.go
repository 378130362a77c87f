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
			if now = now.Add(time.Millisecond); budget.take(size, true, now) {
				budget.chargeCommit(size)
				charged += max(size, minCommitCharge)
			}
		}
		if charged < rate*seconds || charged > rate*seconds+rate/2 {
			t.Errorf("commits of %d bytes were let through for %d in %d seconds", size, charged, seconds)
		}
	}
}

func TestBusyPartitionLeavesBudgetForAQuietOne(t *testing.T) {
	now := time.Unix(0, 0)
	budget := newInlineBudget(1<<20, now)
	var busy, quiet Stream
	for range 1000 {
		budget.take(1000, budget.isQuiet(&busy, 1000, now), now)
	}
	if budget.untilAffordable(1000, now) == 0 || !budget.take(1000, budget.isQuiet(&quiet, 1000, now), now) {
		t.Errorf("the busy partition left %.0f bytes", budget.available(now))
	}
}
