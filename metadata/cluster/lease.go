package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/internal/wake"
	"github.com/varvelog/varve/metadata"
)

// renewalsPerLease also sets how soon after its end a lease is fenced.
const renewalsPerLease = 12

type leaseState struct {
	// goodUntil is counted from before the last renewal was sent.
	goodUntil atomic.Pointer[time.Time]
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
	for {
		began := time.Now()
		renewal, err := m.renew(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, metadata.ErrFenced):
			return err
		case err != nil:
			m.Postgres.Failed(err)
			lastRenewed = time.Time{}
		default:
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
			if time.Since(inTouchSince) >= lease {
				m.fence(ctx, renewal)
			}
		}
		if !wake.Sleep(ctx, lease/renewalsPerLease) {
			return nil
		}
	}
}

func (m *Member) renew(ctx context.Context) (metadata.Renewal, error) {
	ctx, cancel := context.WithTimeout(ctx, max(m.session.Lease(), time.Second))
	defer cancel()
	return m.session.Renew(ctx, m.inlineDemand.Load())
}

func (m *Member) fence(ctx context.Context, renewal metadata.Renewal) {
	// The member's own renewals wait meanwhile.
	ctx, cancel := context.WithTimeout(ctx, m.session.Lease()/3)
	defer cancel()
	for _, id := range renewal.Lapsed {
		fenced, err := m.session.Fence(ctx, id, renewal.At)
		if err != nil {
			m.log.Warn("could not fence a session yet", "session", id, "error", err)
			return
		}
		if fenced {
			m.log.Info("fenced a session whose lease ran out", "session", id)
			m.poke.Notify()
		}
	}
}
