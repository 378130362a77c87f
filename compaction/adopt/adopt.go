// Package adopt makes a cluster go on from a database that brokers refuse, but
// that is not behind the bucket: a copy whose original is gone, or one that has
// lost its last commits. Unlike a restore, it keeps the journal and all else
// that the database holds.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varvelog/varve/compaction/check"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/tenancy"
)

// Lost commits may have used ids and epochs, so these go on this far above what the database knows.
const (
	producerIDLeap  = 1 << 40
	leaderEpochLeap = 1 << 20
)

// Run makes the database at postgresURL the cluster's own, and retires every
// other copy of it. The caller has made sure that no broker serves from one.
func Run(ctx context.Context, postgresURL string, b bucket.Bucket) error {
	// What is refused must not even be migrated.
	if err := requireAdoptable(ctx, postgresURL, b); err != nil {
		return err
	}
	store, err := metadata.Open(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := store.Adopt(ctx, leaderEpochLeap, producerIDLeap); err != nil {
		return err
	}
	if _, err := tenancy.Bind(ctx, store, b); err != nil {
		return fmt.Errorf("%w (the database is adopted, and the first broker to start on it tells the bucket)", err)
	}
	return nil
}

func requireAdoptable(ctx context.Context, postgresURL string, b bucket.Bucket) error {
	store, err := metadata.OpenReadOnly(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := store.RequireCluster(ctx); err != nil {
		return err
	}
	sessions, err := store.OpenedSessions(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(sessions, func(s metadata.OpenedSession) bool { return s.Connected }) {
		return errors.New("a broker is running on this database: stop all brokers first")
	}
	identity, err := store.Identity(ctx)
	if err != nil {
		return err
	}
	marker := tenancy.Marker{ClusterID: identity.ClusterID, Incarnation: identity.Incarnation}
	guard, err := tenancy.NewGuard(ctx, store, marker, metadata.BucketSerial{})
	if err != nil {
		return err
	}
	return check.NotBehind(ctx, store, b, guard)
}
