package broker

import (
	"context"
	"errors"
	"time"

	"github.com/varvelog/varve/internal/outage"
	"github.com/varvelog/varve/internal/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/tenancy"
)

const reopenPause = 250 * time.Millisecond

// serveSessions opens a new session each time that one ends, until the broker
// is told to stop or meets an error that another session would not cure.
func (b *Broker) serveSessions(ctx, leave context.Context) error {
	opening := outage.NewReporter(b.config.Logger, "session")
	for {
		err := b.runTerm(ctx, leave, opening.Worked)
		switch {
		case ctx.Err() != nil || leave.Err() != nil:
			return nil
		case errors.Is(err, metadata.ErrFenced):
			b.metrics.Sessions.Lost.Inc()
			b.config.Logger.Warn("this broker was fenced; it drops its state and opens a new session")
		case errors.Is(err, tenancy.ErrMismatch) || errors.Is(err, metadata.ErrSchemaTooNew) || !b.wasReady():
			return err
		default:
			opening.Failed(err)
			wake.Sleep(leave, reopenPause)
		}
	}
}

func (b *Broker) wasReady() bool {
	select {
	case <-b.ready:
		return true
	default:
		return false
	}
}
