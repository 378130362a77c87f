package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// A broker exits within 45 s, which a supervisor's grace period should cover.
const (
	statementTimeout  = 2 * time.Second
	handOverTimeout   = 15 * time.Second
	drainTimeout      = 3 * time.Second
	checkpointTimeout = 18 * time.Second
)

const (
	// The last broker gives up after this many checkpoints have failed.
	lastCheckpointAttempts = 3
	lastCheckpointPause    = 100 * time.Millisecond
)

// ErrNotInBucket is how a broker exits if it may be the last one, and cannot
// show that the bucket has every record. None is lost while Postgres has them.
var ErrNotInBucket = errors.New("stopped with records that may be in Postgres and not yet in the bucket; " +
	"keep the database, and start a broker to upload them")

var errStoppedOutOfTouch = fmt.Errorf("%w (the broker was out of touch with Postgres)", ErrNotInBucket)

// handOver ends a term in good order. No step is needed for durability: what it
// leaves undone, the next leader does from the journal. serving ends with the
// session, and alive only if the process crashes.
func (b *Broker) handOver(alive, serving context.Context, t *term) error {
	b.stopping.Store(true)
	b.config.Logger.Info("stopping")
	within := func(timeout time.Duration, name string, step func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(serving, timeout)
		defer cancel()
		err := step(ctx)
		if err != nil {
			b.warnOfUndoneStep(name, err)
		}
		return err == nil
	}

	inTouch := within(statementTimeout, "announce", func(ctx context.Context) error {
		if err := t.member.Session().Drain(ctx); err != nil {
			return err
		}
		_, err := t.member.Refresh(ctx)
		return err
	})
	if inTouch {
		within(handOverTimeout, "hand over", t.awaitHandedOver)
	}
	for _, ln := range append([]net.Listener{b.peers}, b.listeners...) {
		_ = ln.Close()
	}
	t.gateway.Drain()
	drainCtx, cancel := context.WithTimeout(serving, drainTimeout)
	defer cancel()
	t.connections.StopAfter(drainCtx)
	if !inTouch {
		return errStoppedOutOfTouch
	}

	wasLast, err := b.checkpointBeforeExit(alive, serving, t)
	if err != nil {
		return fmt.Errorf("%w (%w)", ErrNotInBucket, err)
	}
	if wasLast {
		// This serial names no broker, so a restore has none to ask whether it is running.
		within(statementTimeout, "tell the bucket", func(ctx context.Context) error { return t.guard.Announce(ctx, b.bucket) })
	}
	return nil
}

func (b *Broker) warnOfUndoneStep(name string, err error) {
	b.config.Logger.Warn("left a step of stopping undone; no acknowledged record is at risk", "step", name, "error", err)
}

func (t *term) awaitHandedOver(ctx context.Context) error {
	for _, sweeper := range t.sweepers {
		if err := sweeper.AwaitHandedOver(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkpointBeforeExit checkpoints this broker's partitions. If no other broker
// is left, it goes on to all that have records outside the bucket, since brokers
// that stop together hand partitions to one another until the last moment.
func (b *Broker) checkpointBeforeExit(alive, serving context.Context, t *term) (wasLast bool, _ error) {
	ctx, cancel := context.WithTimeout(serving, checkpointTimeout)
	defer cancel()
	for failures := 0; ; {
		err := t.checkpointOwn(ctx)
		ended, endErr := t.endUnlessLast(alive)
		if ended {
			if err != nil {
				b.warnOfUndoneStep("checkpoint", err)
			}
			return false, nil
		}
		left := 0
		if err = errors.Join(err, endErr); err == nil {
			if left, err = t.claimUncheckpointed(ctx); err == nil && left == 0 {
				// Another broker may have made the last change since checkpointOwn looked.
				if err = t.catalog.Save(ctx); err == nil {
					return true, nil
				}
			}
		}
		if err != nil {
			failures++
		} else {
			err = fmt.Errorf("%s could not be checkpointed in time", english.Plural(left, "partition", ""))
		}
		if failures == lastCheckpointAttempts || !wake.Sleep(ctx, lastCheckpointPause) {
			return true, err
		}
	}
}

func (t *term) checkpointOwn(ctx context.Context) error {
	if _, err := t.member.Refresh(ctx); err != nil {
		return err
	}
	if err := t.log.AwaitLoaded(ctx); err != nil {
		return err
	}
	// A restore would abort a transaction whose commit has been acknowledged, if it lacked its markers.
	if err := t.transactions.WriteMarkers(ctx); err != nil {
		return err
	}
	if err := t.log.Shutdown(ctx); err != nil {
		return err
	}
	return t.catalog.Save(ctx)
}

// endUnlessLast must not take the session's context, which its success cancels.
func (t *term) endUnlessLast(alive context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(alive, statementTimeout)
	defer cancel()
	return t.member.Session().EndUnlessLast(ctx)
}

// claimUncheckpointed takes the partitions that have records outside the bucket,
// and returns their number. Those of a dead broker move only once it is fenced.
func (t *term) claimUncheckpointed(ctx context.Context) (int, error) {
	seats, err := t.member.Session().Statistics.UncheckpointedPartitions(ctx)
	if err != nil || len(seats) == 0 {
		return 0, err
	}
	moves := make([]model.Move, len(seats))
	for i, seat := range seats {
		moves[i] = model.Move{ID: seat.ID, Epoch: seat.Epoch, To: t.member.ID()}
	}
	return len(seats), t.member.Session().Leaders.MovePartitions(ctx, moves)
}
