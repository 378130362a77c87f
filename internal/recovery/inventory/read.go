package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

// IsDamage reports whether err is about an object, and not about reaching the bucket.
// A later release's index is neither: to go on without it would drop good records.
func IsDamage(err error) bool {
	if errors.Is(err, segment.ErrNewerIndex) {
		return false
	}
	return slices.ContainsFunc([]error{bucket.ErrNotFound, bucket.ErrShort, segment.ErrBadIndex, record.ErrCorrupt, record.ErrInvalid},
		func(kind error) bool { return errors.Is(err, kind) })
}

// ReadIndex reads one index of a data object. A size of 0 means its only one.
func ReadIndex(ctx context.Context, b bucket.Bucket, dataKey string, position, size int64) (x *segment.Index, err error) {
	key, encoded := segment.IndexKey(dataKey), make([]byte, size)
	if size == 0 {
		encoded, err = b.Get(ctx, key)
	} else {
		err = b.ReadAt(ctx, key, encoded, position)
	}
	if err != nil {
		return nil, err
	}
	if x, _, err = segment.DecodeIndex(encoded); err != nil {
		return nil, fmt.Errorf("%q: %w", key, err)
	}
	return x, nil
}

// ReadBlock returns a block's batches, checked for their CRCs and offsets.
func ReadBlock(ctx context.Context, b bucket.Bucket, key string, block segment.Block, generation int32) ([]byte, error) {
	data := make([]byte, block.Size)
	if err := b.ReadAt(ctx, key, data, block.Position); err != nil {
		return nil, err
	}
	if err := record.VerifyRun(data, block.Base, block.End, generation == 0); err != nil {
		return nil, fmt.Errorf("%q, in the block at byte %d: %w", key, block.Position, err)
	}
	return data, nil
}
