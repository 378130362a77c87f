package metadata

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// retryPause is short because a producer or a consumer is usually waiting for the write.
const retryPause = 50 * time.Millisecond

// RepeatUntilKnown calls write until its outcome is known. It returns nil once the write has committed, and
// model.ErrFenced if the session may no longer write. Any other error leaves the outcome unknown, since Postgres may
// have committed and the reply been lost. The error is then reported to postgres and the write is made again, so write
// must be safe to repeat. Each attempt may take up to timeout.
//
// If ctx ends first, RepeatUntilKnown returns its error, and the write may or may not have committed.
func RepeatUntilKnown(
	ctx context.Context, postgres *outage.Reporter, timeout time.Duration, write func(context.Context) error,
) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := write(attempt)
		cancel()
		if err == nil || errors.Is(err, model.ErrFenced) {
			return err
		}
		postgres.Failed(err)
		if !wake.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}
