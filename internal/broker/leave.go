package broker

import (
	"context"
	"net"
	"time"
)

// A broker exits within the sum of these, which a supervisor's grace period
// should cover.
const (
	statementTimeout  = 2 * time.Second
	handOverTimeout   = 15 * time.Second
	drainTimeout      = 3 * time.Second
	checkpointTimeout = 20 * time.Second
)

// handOver ends a term in good order. No step is needed for durability: what it
// leaves undone, the next leader does from the journal.
func (b *Broker) handOver(ctx context.Context, t *term) {
	b.stopping.Store(true)
	b.config.Logger.Info("stopping")
	within := func(timeout time.Duration, name string, step func(context.Context) error) bool {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err := step(ctx)
		if err != nil {
			b.config.Logger.Warn("left a step of stopping undone; no acknowledged record is at risk", "step", name, "error", err)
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
	drainCtx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	t.connections.StopAfter(drainCtx)
	if inTouch {
		within(checkpointTimeout, "checkpoint", func(ctx context.Context) error {
			if err := t.log.Shutdown(ctx); err != nil {
				return err
			}
			return t.catalog.Save(ctx)
		})
	}
}

func (t *term) awaitHandedOver(ctx context.Context) error {
	for _, sweeper := range t.sweepers {
		if err := sweeper.AwaitHandedOver(ctx); err != nil {
			return err
		}
	}
	return nil
}
