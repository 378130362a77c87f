package binding

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// ErrCopy means that the database was copied from one on which brokers were running.
var ErrCopy = fmt.Errorf("%w: this database is a copy, taken while the cluster's brokers were running on the original, "+
	"and brokers on it would delete the original's objects: point --postgres at the original or, if that is gone "+
	"for good, take this one in its place with `varve adopt`", ErrMismatch)

// Running brokers that follow a database to a new server have reconnected within this time.
const reconnectWait = 3 * time.Second

// RequireOriginal returns ErrCopy if the database is a copy of one that is, or
// may still be, in use. The serials cannot show that while the original is idle.
// A running broker that is connected to the database has verified it already.
func RequireOriginal(ctx context.Context, store metadata.IdentityStore, cluster uuid.UUID) error {
	deadline := time.Now().Add(reconnectWait)
	for suspected := false; ; suspected = true {
		sessions, err := store.OpenedSessions(ctx)
		if err != nil || slices.ContainsFunc(sessions, isConnected) {
			return err
		}
		if suspected && time.Now().After(deadline) {
			return ErrCopy
		}
		if !slices.ContainsFunc(sessions, wasRenewedElsewhere) {
			// A snapshot of the disk looks like the original, so only the brokers can tell.
			// One that cannot be asked is taken for dead, or no cluster would survive a crash.
			if serving, _ := findServing(ctx, cluster, brokersOf(sessions)); serving == nil {
				return ctx.Err()
			}
		}
		if !wake.Sleep(ctx, askPause) {
			return ctx.Err()
		}
	}
}

func isConnected(s model.OpenedSession) bool { return s.Connected }

func wasRenewedElsewhere(s model.OpenedSession) bool { return s.RenewedElsewhere }

// brokersOf returns the brokers of those sessions that are not stopping.
func brokersOf(sessions []model.OpenedSession) []Broker {
	brokers := []Broker{}
	for _, s := range sessions {
		if !s.Draining {
			brokers = append(brokers, Broker{Place: s.Place, PeerAddress: s.PeerAddress})
		}
	}
	return brokers
}
