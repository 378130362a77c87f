package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
)

const reopenPause = 250 * time.Millisecond

// fatalErrors end the process, because a new session would only meet them again.
var fatalErrors = []error{
	binding.ErrMismatch, model.ErrLostCommits, model.ErrNotDurable, model.ErrSchemaTooNew,
	// The password may have been rotated, and a new process reads it again.
	model.ErrLoginRefused,
}

// errFencedWhileStarting marks the failure of a start that took longer than the lease. The fence ends the broker's
// connections to Postgres, so the failure is no sign of a wrong setting, and the broker tries again.
var errFencedWhileStarting = errors.New("this broker was fenced while it was starting")

// lastSession is what a broker carries from one session to the next.
type lastSession struct {
	// checker is nil until a session has been opened.
	checker  *binding.Checker
	progress model.Progress
	// fenced says that the last session ended with ErrFenced, and that this has not been logged yet.
	fenced bool
	// stopError is what the broker exits with if it is told to stop.
	stopError error
}

// serveSessions opens a new session each time that one ends, until the broker
// is told to stop or meets an error that another session would not cure.
func (b *Broker) serveSessions(ctx, shutdown context.Context) error {
	opening := outage.NewReporter(b.config.Logger, "session")
	var last lastSession
	for {
		err := b.runSession(ctx, shutdown, &last, opening.Worked)
		switch {
		case ctx.Err() != nil:
			return nil
		case shutdown.Err() != nil:
			return last.stopError
		case errors.Is(err, model.ErrFenced) && !errors.Is(err, binding.ErrMismatch):
			// A database that has lost commits looks the same, so the next session logs which it was.
			b.metrics.Sessions.Lost.Inc()
			last.fenced = true
		case !b.wasReady() && !errors.Is(err, errFencedWhileStarting),
			slices.ContainsFunc(fatalErrors, func(fatal error) bool { return errors.Is(err, fatal) }):
			return err
		default:
			opening.Failed(err)
			wake.Sleep(shutdown, reopenPause)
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
