package binding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/varvelog/varve/tiering/bucket"
)

// ErrTaken means that a prefix cannot be a journal bucket of this cluster, since it has another use.
var ErrTaken = errors.New("the prefix has another use")

// journalMarkerPrefix begins the key of a journal bucket's marker. The cluster's id follows, and then an id for the
// bucket, by which brokers recognize it under any URL. The incarnation is left out, so a restored cluster keeps its
// journal buckets.
const journalMarkerPrefix = Folder + "v1.journal."

// JournalBucketIDs returns the ids of a journal bucket, in order. It has none until it is marked, and several if
// several brokers marked it at once.
func JournalBucketIDs(ctx context.Context, b bucket.Bucket, cluster uuid.UUID) ([]uuid.UUID, error) {
	keys, err := list(ctx, b, Folder+"v", "")
	if err != nil {
		return nil, err
	}
	var ids []uuid.UUID
	for _, key := range keys {
		rest, ok := strings.CutPrefix(key, journalMarkerPrefix)
		if !ok {
			return nil, fmt.Errorf("%w: it is the --bucket of this cluster or of another, "+
				"so give --journal-bucket a prefix of its own", ErrTaken)
		}
		owner, name, _ := strings.Cut(rest, ".")
		id, err := uuid.Parse(name)
		if err != nil || owner != cluster.String() {
			return nil, fmt.Errorf("%w: it holds the journal of another cluster (%s), "+
				"so give --journal-bucket a new prefix", ErrTaken, owner)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// MarkJournalBucket puts a marker in a journal bucket, in which JournalBucketIDs has just found no other use. It
// returns all of the bucket's ids.
func MarkJournalBucket(ctx context.Context, b bucket.Bucket, cluster, id uuid.UUID) ([]uuid.UUID, error) {
	const text = "This prefix holds the journal of a Varve cluster. Do not remove this object.\n"
	key := fmt.Sprintf("%s%s.%s", journalMarkerPrefix, cluster, id)
	if err := b.Put(ctx, key, bucket.BytesBody([]byte(text))); err != nil {
		return nil, err
	}
	// If two clusters mark a prefix at once, at least one sees the other here and withdraws.
	ids, err := JournalBucketIDs(ctx, b, cluster)
	switch {
	case errors.Is(err, ErrTaken):
		return nil, errors.Join(err, b.Delete(ctx, []string{key}))
	case err == nil && !slices.Contains(ids, id):
		return nil, errors.New("the bucket does not list the marker that was just put in it")
	}
	return ids, err
}
