package metadata

import (
	"context"
	"fmt"

	"github.com/varvelog/varve/metadata/model"
)

// IdentityStore says which cluster the database holds, and whether it is a copy or has lost commits.
type IdentityStore struct{ *connections }

// Read reads the cluster's identity.
func (s IdentityStore) Read(ctx context.Context) (model.Identity, error) {
	var id model.Identity
	err := s.pool.QueryRow(ctx, `SELECT id, incarnation, bucket_bound, peer_secret FROM cluster`).
		Scan(&id.ClusterID, &id.Incarnation, &id.BucketBound, &id.PeerSecret)
	if err != nil {
		return model.Identity{}, fmt.Errorf("read the cluster's identity: %w", err)
	}
	return id, nil
}

// BindBucket records that the bucket holds this cluster's marker, so that a
// broker given an empty prefix by mistake refuses to start.
func (s IdentityStore) BindBucket(ctx context.Context) error {
	if _, err := s.pool.Exec(ctx, `UPDATE cluster SET bucket_bound = true`); err != nil {
		return fmt.Errorf("bind the bucket: %w", err)
	}
	return nil
}

// NewProducerID returns an id that no producer has had.
func (s TransactionStore) NewProducerID(ctx context.Context) (int64, error) {
	var id int64
	err := s.pool.QueryRow(ctx, `UPDATE producer_ids SET next_id = next_id + 1 RETURNING next_id - 1`).Scan(&id)
	if err != nil {
		return 0, fmt.Errorf("allocate a producer id: %w", err)
	}
	return id, nil
}
