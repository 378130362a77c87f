package checkpoint

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
)

func TestACheckpointIsPacedByHowFastItsBytesArrived(t *testing.T) {
	for name, tc := range map[string]struct {
		size                int64
		age, urgentAt, want time.Duration
	}{
		"heavy traffic takes half its time": {1 << 30, 20 * time.Second, time.Hour, 10 * time.Second},
		"light traffic takes less":          {64 << 20, time.Minute, time.Hour, 2 * time.Second},
		"a small checkpoint does not wait":  {1 << 20, time.Minute, time.Hour, 0},
		"nor does one after a takeover":     {1 << 30, 0, time.Hour, 0},
		"urgency ends the waiting":          {1 << 30, 20 * time.Second, 3 * time.Second, 3 * time.Second},
	} {
		// The clock in the bubble moves only by the waits.
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			closed := &Segment{Size: tc.size, OpenedAt: began.Add(-tc.age), ClosedAt: began}
			p := newPace([]*Segment{closed}, func() bool { return time.Since(began) >= tc.urgentAt })
			const readBytes = 256 << 10
			for range readsPerByte * tc.size / readBytes {
				p.awaitRead(t.Context(), readBytes)
			}
			must.Equal(t, name, tc.want, time.Since(began).Round(time.Second))
		})
	}
}
