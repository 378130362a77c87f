package segment

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
)

// Source is where segments are read from: the bucket, or something that stands in front of it.
type Source interface {
	ReadAt(ctx context.Context, key string, into []byte, offset int64) error
}

// ReadIndex reads the index that a segment's row points at, with one ranged GET. An index that does not agree with the
// row is an ErrBadIndex.
func ReadIndex(ctx context.Context, from Source, row model.Segment) (*Index, error) {
	encoded := make([]byte, row.IndexSize)
	if err := from.ReadAt(ctx, IndexKey(row.ObjectKey), encoded, row.IndexPosition); err != nil {
		return nil, err
	}
	return DecodeIndexOf(row, encoded)
}

// DecodeIndexOf is ReadIndex for a caller that already has the bytes.
func DecodeIndexOf(row model.Segment, encoded []byte) (*Index, error) {
	key := IndexKey(row.ObjectKey)
	x, _, err := DecodeIndex(encoded)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", key, err)
	}
	if x.Base != row.Base || x.End != row.End || x.Position != row.Position || x.Size != row.Size {
		return nil, fmt.Errorf("%q: %w", key, ErrWrongIndex)
	}
	return x, nil
}

// Indexed is a segment's row together with its index.
type Indexed struct {
	Row   model.Segment
	Index *Index
}

// ReadIndexes reads the indexes of all the segments in a data object, for a caller that has no rows. The rows that it
// returns have no Partition. If the index object is damaged, the segments before the damage come with the error.
func ReadIndexes(ctx context.Context, b bucket.Bucket, dataKey string) (segments []Indexed, err error) {
	object, err := b.Get(ctx, IndexKey(dataKey))
	if err != nil {
		return nil, err
	}
	for position := 0; position < len(object) || len(segments) == 0; {
		x, rest, err := DecodeIndex(object[position:])
		if err != nil {
			return segments, err
		}
		end := len(object) - len(rest)
		segments = append(segments, Indexed{x.row(dataKey, position, end), x})
		position = end
	}
	return segments, nil
}

// ReadBlock reads a block of a segment with one ranged GET, and verifies it. Adjoining blocks may be passed as one. The
// bytes come from bufpool, and the caller may put them back.
func ReadBlock(ctx context.Context, from Source, row model.Segment, block Block) ([]byte, error) {
	data := bufpool.Get(int(block.Size))
	if err := from.ReadAt(ctx, row.ObjectKey, data, block.Position); err != nil {
		return nil, err
	}
	return VerifyBlock(row, block, data)
}

// VerifyBlock returns data if it is whole batches with good CRCs and the block's offsets, which the CRCs do not cover.
// Only a segment of generation 1 or more may lack some offsets.
func VerifyBlock(row model.Segment, block Block, data []byte) ([]byte, error) {
	if err := record.VerifyRun(data, block.Base, block.End, row.Generation == 0); err != nil {
		return nil, fmt.Errorf("%q, in the block at byte %d: %w", row.ObjectKey, block.Position, err)
	}
	return data, nil
}

// IsDamage reports whether err means that an object is missing or corrupt, as opposed to a bucket that cannot be
// reached. An index of a later release is not damage: going on without it would drop good records.
func IsDamage(err error) bool {
	kinds := []error{bucket.ErrNotFound, bucket.ErrShort, ErrBadIndex, record.ErrCorrupt, record.ErrInvalid}
	is := func(kind error) bool { return errors.Is(err, kind) }
	return slices.ContainsFunc(kinds, is) && !is(ErrNewerIndex)
}
