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

// These bound the steps of a shutdown. A broker exits within 45 s, which a supervisor's grace period should cover.
// Only a last checkpoint that keeps making progress can take longer: its timeout counts from the last byte that moved.
const (
	statementTimeout   = 2 * time.Second
	handOverTimeout    = 15 * time.Second
	connectionsTimeout = 3 * time.Second
	checkpointTimeout  = 18 * time.Second
)

const (
	// The last broker gives up after this many checkpoints have failed.
	lastCheckpointAttempts = 3
	lastCheckpointPause    = 100 * time.Millisecond

	shutdownRetryPause = 50 * time.Millisecond
)

// ErrNotInBucket is how a broker exits if it may be the last one, and cannot
// show that the bucket has every record. None is lost while Postgres has them.
var ErrNotInBucket = errors.New("stopped with records that may be in Postgres and not yet in the bucket; " +
	"keep the database, and start a broker to upload them")

var errStoppedOutOfTouch = fmt.Errorf("%w (the broker was out of touch with Postgres)", ErrNotInBucket)

// shutDown ends a session in good order: it hands partitions and groups to other brokers, closes its connections and
// makes a last checkpoint. No step is needed for durability, since the next leader finishes from the journal whatever
// is left undone. The context serving ends with the session, and alive only in a simulated crash.
func (b *Broker) shutDown(alive, serving context.Context, s *session) error {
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

	inTouch := within(statementTimeout, "announce", s.announceShutdown)
	if inTouch {
		within(handOverTimeout, "hand over", s.awaitHandedOver)
	}
	for _, ln := range append([]net.Listener{b.peers}, b.listeners...) {
		_ = ln.Close()
	}
	s.gateway.Drain()
	grace, cancel := context.WithTimeout(serving, connectionsTimeout)
	defer cancel()
	s.connections.StopAfter(grace)
	if !inTouch {
		return errStoppedOutOfTouch
	}

	wasLast, err := b.checkpointBeforeExit(alive, serving, s)
	if err != nil {
		return fmt.Errorf("%w (%w)", ErrNotInBucket, err)
	}
	if wasLast {
		// The bucket's newest serial now lists no broker, so a restore knows that none is running.
		within(statementTimeout, "tell the bucket", s.checker.Announce)
	}
	return nil
}

func (b *Broker) warnOfUndoneStep(name string, err error) {
	b.config.Logger.Warn("left a step of stopping undone; no acknowledged record is at risk",
		"step", name, "error", err)
}

// announceShutdown tells the other brokers that this one is leaving. It tries until ctx ends, so that a single lost
// reply or broken connection does not cost the handover.
func (s *session) announceShutdown(ctx context.Context) error {
	for {
		err := s.lease.Drain(ctx)
		if err == nil {
			_, err = s.member.Refresh(ctx)
		}
		if err == nil || !wake.Sleep(ctx, shutdownRetryPause) {
			return err
		}
	}
}

func (s *session) awaitHandedOver(ctx context.Context) error {
	for _, balancer := range s.balancers {
		if err := balancer.AwaitHandedOver(ctx); err != nil {
			return err
		}
	}
	return nil
}

// checkpointBeforeExit checkpoints this broker's partitions. If no other broker is left, it also takes over and
// checkpoints every partition that has records outside the bucket. Such partitions exist because brokers that stop
// together hand partitions to one another until the last moment.
func (b *Broker) checkpointBeforeExit(alive, serving context.Context, s *session) (wasLast bool, _ error) {
	ctx, stop := s.log.WhileCheckpointing(serving, checkpointTimeout)
	defer stop()
	for failures := 0; ; {
		err := s.checkpointOwn(ctx)
		ended, endErr := s.endUnlessLast(alive)
		if ended {
			if err != nil {
				b.warnOfUndoneStep("checkpoint", err)
			}
			return false, nil
		}
		left := 0
		if err = errors.Join(err, endErr); err == nil {
			if left, err = s.claimUncheckpointed(ctx); err == nil && left == 0 {
				// Another broker may have made the last change since checkpointOwn looked.
				if err = s.catalog.Save(ctx); err == nil {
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

func (s *session) checkpointOwn(ctx context.Context) error {
	if _, err := s.member.Refresh(ctx); err != nil {
		return err
	}
	if err := s.log.AwaitLoaded(ctx); err != nil {
		return err
	}
	// A restore would abort a transaction whose commit has been acknowledged, if it lacked its markers.
	if err := s.transactions.WriteMarkers(ctx); err != nil {
		return err
	}
	if err := s.log.Shutdown(ctx); err != nil {
		return err
	}
	return s.catalog.Save(ctx)
}

// endUnlessLast ends the session, unless this is the last broker. It must not be given the session's own context,
// which is cancelled as soon as the session ends.
func (s *session) endUnlessLast(alive context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(alive, statementTimeout)
	defer cancel()
	return s.lease.EndUnlessLast(ctx)
}

// claimUncheckpointed takes the partitions that have records outside the bucket,
// and returns their number. Those of a dead broker move only once it is fenced.
func (s *session) claimUncheckpointed(ctx context.Context) (int, error) {
	partitions, err := s.stores.Checkpoints.UncheckpointedPartitions(ctx)
	if err != nil || len(partitions) == 0 {
		return 0, err
	}
	moves := make([]model.Move, len(partitions))
	for i, p := range partitions {
		moves[i] = model.Move{ID: p.ID, Epoch: p.Epoch, To: s.member.ID()}
	}
	return len(partitions), s.stores.Leaders.MovePartitions(ctx, moves)
}
