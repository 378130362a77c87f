package binding

import (
	"context"
	"errors"
	"fmt"

	"github.com/varvelog/varve/tiering/bucket"
)

// Refusals to retire a cluster's database.
var (
	ErrServing = errors.New("the cluster is still serving")
	ErrUnasked = errors.New("cannot tell whether the cluster is still serving")
)

// RequireStopped returns nil if none of the brokers that the bucket last heard
// of is serving. Whatever one acknowledged after its database was retired would be lost.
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
		return fmt.Errorf("%w: the broker %s is in touch with its database, so stop all brokers first", ErrServing, serving.Place)
	case err != nil:
		return fmt.Errorf("%w, since %w; make sure that all brokers have stopped, and say so with --brokers-stopped",
			ErrUnasked, err)
	}
	return nil
}
