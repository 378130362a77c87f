package replay

import (
	"context"

	"github.com/varvelog/varve/tiering/bucket"
)

// OpenWithLimits is Open with other limits on the packs and the blocks of a group.
func OpenWithLimits(ctx context.Context, b bucket.Bucket, options Options, packs, blocks int) (*Replay, error) {
	return open(ctx, b, options, groupLimits{packs, blocks})
}

// PiecesHeld returns how many pieces are in memory.
func (r *Replay) PiecesHeld() (pieces int) {
	for _, p := range r.partitions {
		pieces += len(p.pieces)
	}
	return pieces
}
