package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// renewalsPerLease is how often a lease is renewed in its own length. Each renewal also looks for lapsed leases, so
// this sets how soon one is fenced.
const renewalsPerLease = 12

// leaseStatementTimeout is long even if the lease is short. Giving up on a statement closes its connection, and a new
// one costs a slow database more than the statement did.
const leaseStatementTimeout = 5 * time.Second

// Leased reports whether the lease is still running by the local clock. A broker without a lease keeps its state but
// sends clients elsewhere. The safety of a write never depends on it.
func (m *Member) Leased() bool {
	return time.Since(*m.renewedAt.Load()) < m.session.Lease()
}

// AwaitLease returns once Leased is true.
func (m *Member) AwaitLease(ctx context.Context) error {
	for !m.Leased() {
		if !wake.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// keepLease renews the lease until ctx ends or the session is fenced. It has other brokers fenced only after this one
// has been in touch with Postgres for a whole lease. After an outage of Postgres, they therefore all have time to
// renew.
func (m *Member) keepLease(ctx context.Context) error {
	lease := m.session.Lease()
	opened := time.Now()
	inTouchSince, lastRenewed := opened, opened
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
			// A long gap between renewals, or a slow renewal, counts as an outage.
			if time.Since(lastRenewed) > lease/2 {
				inTouchSince = began
			}
			if time.Since(began) > lease/2 {
				inTouchSince = time.Now()
			}
			if !inTouchSince.Equal(opened) {
				m.recoveredAt.Store(new(inTouchSince))
			}
			m.renewedAt.Store(&began)
			lastRenewed = time.Now()
			renewal.Lapsed = m.withoutLongerLeases(renewal.Lapsed, time.Since(inTouchSince))
			if time.Since(inTouchSince) >= lease && len(renewal.Lapsed) > 0 {
				select {
				case m.lapses <- renewal:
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

// fenceLapsed fences the sessions that keepLease has found lapsed. It has a goroutine of its own, so that a slow fence
// cannot cost this broker its own lease.
func (m *Member) fenceLapsed(ctx context.Context) {
	for {
		select {
		case renewal := <-m.lapses:
			m.fenceAll(ctx, renewal)
		case <-ctx.Done():
			return
		}
	}
}

func (m *Member) fenceAll(ctx context.Context, renewal model.Renewal) {
	ctx, cancel := context.WithTimeout(ctx, leaseStatementTimeout)
	defer cancel()
	for _, id := range renewal.Lapsed {
		if _, err := m.fence(ctx, id, renewal.At, "its lease ran out"); err != nil {
			return
		}
	}
}

// fence is metadata.Session.Fence, with the outcome and the cause logged.
func (m *Member) fence(ctx context.Context, id model.SessionID, endsBefore time.Time, cause string) (bool, error) {
	fenced, err := m.session.Fence(ctx, id, endsBefore)
	if err != nil {
		m.log.Warn("could not fence a session yet", "session", id, "error", err)
	} else if fenced {
		m.log.Info("fenced a session", "cause", cause, "session", id)
		m.OnFence()
		m.readNow.Notify()
	}
	return fenced, err
}

// withoutLongerLeases removes from lapsed the brokers whose own lease is longer than this one has been in touch with
// Postgres. They renew less often, so after a restart of Postgres they may not have tried yet.
func (m *Member) withoutLongerLeases(lapsed []model.SessionID, inTouch time.Duration) []model.SessionID {
	view := m.View()
	return slices.DeleteFunc(lapsed, func(id model.SessionID) bool {
		b := view.Broker(id)
		return b != nil && b.Settings != nil && b.Settings.Lease > inTouch
	})
}
