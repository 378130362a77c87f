package checkpoint

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/varvelog/varve/base/wake"
)

const (
	// A checkpoint stores bytes this many times as fast as they arrived, and at least minBytesPerSecond.
	catchUpFactor     = 2
	minBytesPerSecond = 32 << 20
	// It reads each byte once to verify it, and once to upload it.
	readsPerByte = 2
	// It may read this much at once, so a small checkpoint never waits.
	burstBytes = 8 << 20
)

// pace slows a checkpoint down. At full speed it would take the processor, the network and the store from the journal's
// uploads, for which producers are waiting.
type pace struct {
	reads  *rate.Limiter
	urgent func() bool
}

// newPace returns the pace for the segments. It holds only while urgent reports false.
func newPace(segments []*Segment, urgent func() bool) pace {
	return pace{rate.NewLimiter(rate.Limit(readsPerByte*bytesPerSecondFor(segments)), burstBytes), urgent}
}

func bytesPerSecondFor(segments []*Segment) float64 {
	var size int64
	age := time.Millisecond
	for _, s := range segments {
		size, age = size+s.Size, max(age, s.ClosedAt.Sub(s.OpenedAt))
	}
	return max(minBytesPerSecond, catchUpFactor*float64(size)/age.Seconds())
}

// awaitRead waits until the checkpoint may read that many more bytes, or until ctx ends.
func (p pace) awaitRead(ctx context.Context, bytes int) {
	if p.urgent() {
		return
	}
	// Short waits are added up, since a timer for each small read would cost more than the read.
	const minWait = 5 * time.Millisecond
	if wait := p.reads.ReserveN(time.Now(), min(bytes, burstBytes)).Delay(); wait >= minWait {
		wake.Sleep(ctx, wait)
	}
}
