package binding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// ErrCopy means that the database was copied from one on which brokers were running.
var ErrCopy = fmt.Errorf("%w: this database is a copy, taken while the cluster's brokers were running on the "+
	"original, and brokers on it would delete the original's objects: point --postgres at the original or, if that "+
	"is gone for good, take this one in its place with `varve adopt`", ErrMismatch)

// Running brokers that follow their database to a new server reconnect to it within this time.
const reconnectWait = 3 * time.Second

// RequireOriginal returns ErrCopy if the database is a copy of one that is, or may still be, in use. It looks at the
// sessions that the database holds to be open. If the broker of one is connected to this database, it has verified it
// already. If they seem to be running elsewhere for longer than reconnectWait, this is a copy.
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
			// A copy made from a disk snapshot looks just like the original, so the brokers have to be asked. One that
			// cannot be reached counts as dead, or no cluster could start again after a crash.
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

// RequireStopped refuses with one of these.
var (
	ErrServing = errors.New("the cluster is still serving")
	ErrUnasked = errors.New("cannot tell whether the cluster is still serving")
)

// RequireStopped returns nil if none of the brokers in the bucket's newest serial is serving. Call it before a restore
// or an adoption replaces their database, since whatever one of them acknowledged afterwards would be lost.
func RequireStopped(ctx context.Context, b bucket.Bucket) error {
	markers, err := Markers(ctx, b)
	if err != nil || len(markers) == 0 {
		return err
	}
	brokers, err := lastBrokers(ctx, b)
	if err != nil {
		return err
	}
	serving, err := findServing(ctx, markers[len(markers)-1].ClusterID, brokers)
	switch {
	case serving != nil:
		return fmt.Errorf("%w: the broker %s is in touch with its database, so stop all brokers first",
			ErrServing, serving.Place)
	case err != nil:
		return fmt.Errorf("%w, since %w; make sure that all brokers have stopped, and say so with --brokers-stopped",
			ErrUnasked, err)
	}
	return nil
}
