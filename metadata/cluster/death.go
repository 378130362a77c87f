package cluster

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/model"
)

// This file decides whether a broker's process has died, and if so fences its session without waiting for its lease to
// run out. A wrong decision costs a needless failover and never a record, since Postgres refuses a fenced session's
// writes.

// checksPerLease is how often a session is looked at, in the length of a lease, while something waits for its end.
const checksPerLease = 60

// signs are what this broker knows about another whose process may have died.
type signs struct {
	// disconnected says that a standing connection of the other has broken, and refused that its peer port has since
	// been found to be no longer its own.
	disconnected, refused bool
	// suspected is how long ago this broker began to look.
	suspected time.Duration
	// lease is the length of the other's lease, or 0 if that is unknown. silent is how long ago it last renewed.
	lease, silent time.Duration
	// ownSilent is how long ago this broker sent its own last successful renewal, and recovered is how long ago its
	// last outage of Postgres ended.
	ownSilent, recovered time.Duration
}

type verdict int

const (
	undecided verdict = iota
	dead
	// leftToLease means that the broker is alive, or that only its lease can tell.
	leftToLease
)

// verdict is dead only if the network and Postgres agree: the broker's port is gone, and it has missed two renewals.
func (s signs) verdict() verdict {
	interval := s.lease / renewalsPerLease
	// A renewal that was already on its way may arrive just after the process has died.
	renewedSince := s.suspected-s.silent > interval/2
	// The silence is the other's own only if a renewal of this broker has got through in the meantime.
	missedRenewals := s.silent >= 2*interval && s.silent-s.ownSilent > interval
	switch {
	case renewedSince, s.suspected >= s.lease, s.recovered < s.lease:
		return leftToLease
	case s.disconnected && s.refused && missedRenewals:
		return dead
	}
	return undecided
}

// fenceIfDead adds to what is known about a session until there is a verdict, and fences the session if that is dead.
// It reports whether the session has been fenced, by anyone. It gives up at an error, since the lease still ends.
func (m *Member) fenceIfDead(ctx context.Context, id model.SessionID, known signs) bool {
	ctx, cancel := context.WithTimeout(ctx, max(m.session.Lease(), leaseStatementTimeout))
	defer cancel()
	for began := time.Now(); ; {
		known.suspected = time.Since(began)
		lease, err := m.session.LeaseOf(ctx, id)
		if err != nil || lease.Fenced {
			return lease.Fenced
		}
		known.disconnected = known.disconnected || lease.Replaced
		// One refusal is enough, because a supervisor may soon have another process listening on the port.
		known.refused = known.refused || lease.PortTaken || m.refuses(ctx, lease.PeerAddress)
		known.lease, known.silent = lease.Length, lease.Silent
		known.ownSilent, known.recovered = time.Since(*m.renewedAt.Load()), time.Since(*m.recoveredAt.Load())
		switch known.verdict() {
		case dead:
			// If it renews even now, or another broker fences it first, this changes nothing and the next look says so.
			fenced, err := m.fence(ctx, id, lease.Expires.Add(time.Microsecond), "its process has died")
			if fenced || err != nil {
				return fenced
			}
		case leftToLease:
			return false
		case undecided:
			if !wake.Sleep(ctx, lease.Length/checksPerLease) {
				return false
			}
		}
	}
}

// refuses reports whether the machine at address says that nothing listens there. Silence is no refusal.
func (m *Member) refuses(ctx context.Context, address string) bool {
	socket, err := (&net.Dialer{Timeout: m.session.Lease() / renewalsPerLease}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = socket.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
