// Package adopt makes a cluster go on from a database that brokers refuse, but that is not behind the bucket: a copy
// whose original is gone, or one that has lost its last commits. Unlike a restore, it keeps the journal and all else
// that the database holds.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
)

// Run makes the database at postgresURL the cluster's own, and retires every other copy of it. The caller has made sure
// that no broker serves from one.
func Run(ctx context.Context, postgresURL string, b bucket.Bucket) error {
	// This check uses a read-only connection, so that a database which is refused is not even migrated.
	marker, err := requireNotBehind(ctx, postgresURL, b)
	if err != nil {
		return err
	}
	store, err := metadata.Open(ctx, postgresURL)
	if err != nil {
		return err
	}
	defer store.Close()
	sessions, err := store.Identity.OpenedSessions(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(sessions, func(s model.OpenedSession) bool { return s.Connected }) {
		return errors.New("a broker is running on this database: stop all brokers first")
	}
	markers, err := binding.Markers(ctx, b)
	if err != nil {
		return err
	}
	for _, m := range markers {
		marker.Incarnation = max(marker.Incarnation, m.Incarnation)
	}
	marker.Incarnation++
	// The marker comes first. A database that was ahead of its marker could retire the others at any later time, with
	// none of these checks.
	if err = marker.Write(ctx, b); err == nil {
		err = store.Identity.Adopt(ctx, marker.Incarnation)
	}
	if err != nil {
		return fmt.Errorf("%w (every copy of the database may be retired already; run this again to finish)", err)
	}
	return nil
}

// requireNotBehind fails if the bucket has something that the database lacks. It returns the database's marker.
func requireNotBehind(ctx context.Context, postgresURL string, b bucket.Bucket) (binding.Marker, error) {
	store, err := metadata.OpenReadOnly(ctx, postgresURL)
	if err != nil {
		return binding.Marker{}, err
	}
	defer store.Close()
	if err := store.Identity.RequireCluster(ctx); err != nil {
		return binding.Marker{}, err
	}
	identity, err := store.Identity.Read(ctx)
	if err != nil {
		return binding.Marker{}, err
	}
	marker := binding.Marker{ClusterID: identity.ClusterID, Incarnation: identity.Incarnation}
	bound, err := binding.NewChecker(ctx, binding.Config{
		Marker: marker, Bucket: b, Serials: store.BucketSerials, Identity: store.Identity,
	})
	if err != nil {
		return marker, err
	}
	bound.Adopting = true
	return marker, check.NotBehind(ctx, store.Catalogs, b, bound)
}
