package quota

import (
	"testing"
	"time"
)

func TestEmptyAnswersAreSpacedOutOnlyWhenThereAreTooMany(t *testing.T) {
	now, fetches := time.Now(), NewIdleFetches(2)
	// A thousand consumers of 100 partitions that ask twice a second are within the budget.
	for range 20_000 {
		now = now.Add(500 * time.Microsecond)
		if delay := fetches.Delay(now, 100); delay != 0 {
			t.Fatalf("an answer within the budget was delayed by %v", delay)
		}
	}

	var delay time.Duration
	for range 10_000 {
		delay = fetches.Delay(now, 100)
	}
	if delay < 1900*time.Millisecond || delay > 2100*time.Millisecond {
		t.Errorf("the last of 10,000 at once was delayed by %v, want 2 s", delay)
	}

	for range 100_000 {
		delay = fetches.Delay(now, 100)
	}
	if delay != MaxIdleDelay {
		t.Errorf("the longest delay is %v", delay)
	}
	if delay := fetches.Delay(now.Add(MaxIdleDelay+time.Second), 100); delay != 0 {
		t.Errorf("after the crowd has gone, an answer is delayed by %v", delay)
	}
}
