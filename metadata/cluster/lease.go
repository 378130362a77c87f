package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// renewalsPerLease also sets how soon after its end a lease is fenced.
const renewalsPerLease = 12

// Giving up on a statement closes its connection, and a new one costs a slow
// database more than the statement did. So this is long even if the lease is not.
const leaseStatementTimeout = 5 * time.Second

type leaseState struct {
	// goodUntil is counted from before the last renewal was sent.
	goodUntil atomic.Pointer[time.Time]
	// lapses carries renewals that found other leases lapsed, when the fencer is free.
	lapses chan model.Renewal
}

// Leased reports whether the lease is good by the local clock. A broker without
// one keeps its state but sends clients elsewhere. Writes never rely on it.
func (m *Member) Leased() bool {
	until := m.lease.goodUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// AwaitLease returns once the lease is good.
func (m *Member) AwaitLease(ctx context.Context) error {
	for !m.Leased() {
		if !wake.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

func (m *Member) keepLease(ctx context.Context) error {
	lease := m.session.Lease()
	var inTouchSince, lastRenewed time.Time
	broken := false
	for {
		began := time.Now()
		renewal, err := m.renew(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, model.ErrFenced):
			return err
		case err != nil:
			m.Postgres.Failed(err)
			lastRenewed, broken = time.Time{}, true
		default:
			if broken {
				m.session.Reconnect()
				broken = false
			}
			m.Postgres.Worked()
			m.lease.goodUntil.Store(new(began.Add(lease)))
			// After a break, others need a whole lease to show that they live.
			if time.Since(lastRenewed) > lease/2 {
				inTouchSince = began
			}
			if time.Since(began) > lease/2 {
				inTouchSince = time.Now()
			}
			lastRenewed = time.Now()
			renewal.Lapsed = m.withoutLongerLeases(renewal.Lapsed, time.Since(inTouchSince))
			if time.Since(inTouchSince) >= lease && len(renewal.Lapsed) > 0 {
				select {
				case m.lease.lapses <- renewal:
				default:
				}
			}
		}
		if !wake.Sleep(ctx, lease/renewalsPerLease) {
			return nil
		}
	}
}

func (m *Member) renew(ctx context.Context) (model.Renewal, error) {
	ctx, cancel := context.WithTimeout(ctx, max(m.session.Lease(), leaseStatementTimeout))
	defer cancel()
	return m.session.Renew(ctx, m.inlineDemand.Load())
}

// fenceLapsed runs beside the renewals, so that a slow fence cannot cost this
// broker its own lease.
func (m *Member) fenceLapsed(ctx context.Context) {
	for {
		select {
		case renewal := <-m.lease.lapses:
			m.fence(ctx, renewal)
		case <-ctx.Done():
			return
		}
	}
}

func (m *Member) fence(ctx context.Context, renewal model.Renewal) {
	ctx, cancel := context.WithTimeout(ctx, leaseStatementTimeout)
	defer cancel()
	for _, id := range renewal.Lapsed {
		fenced, err := m.session.Fence(ctx, id, renewal.At)
		if err != nil {
			m.log.Warn("could not fence a session yet", "session", id, "error", err)
			return
		}
		if fenced {
			m.log.Info("fenced a session whose lease ran out", "session", id)
			m.OnFence()
			m.poke.Notify()
		}
	}
}
