// Package tenancy keeps two databases from sharing one bucket prefix, where each
// would delete the other's objects. The prefix holds a marker for each
// incarnation of its cluster; see docs/format/bucket.md.
package tenancy

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
)

// ErrMismatch means that the bucket prefix is not this database's. A broker
// must stop on it.
var ErrMismatch = errors.New("the bucket and the database do not belong together")

// Folder holds the markers.
const Folder = "cluster/"

const markerVersion = 1

// Marker names one incarnation of one cluster. The key says it all, so a check
// is one listing.
type Marker struct {
	ClusterID   uuid.UUID
	Incarnation int64
}

func (m Marker) key() string {
	return fmt.Sprintf("%sv%d.%010d.%s", Folder, markerVersion, m.Incarnation, m.ClusterID)
}

// Write puts the marker in the bucket.
func (m Marker) Write(ctx context.Context, b bucket.Bucket) error {
	return b.Put(ctx, m.key(), bucket.BytesBody([]byte("This prefix belongs to a Varve cluster. Do not remove this object.\n")))
}

// Markers returns the prefix's markers, oldest incarnation first.
func Markers(ctx context.Context, b bucket.Bucket) ([]Marker, error) {
	var markers []Marker
	for object, err := range b.List(ctx, Folder, "") {
		if err != nil {
			return nil, err
		}
		var m Marker
		var version int
		var id string
		// A later version may lay out the rest of its key in another way.
		fields, err := fmt.Sscanf(strings.TrimPrefix(object.Key, Folder), "v%d.%d.%s", &version, &m.Incarnation, &id)
		if fields > 0 && version != markerVersion {
			return nil, fmt.Errorf("%w: the marker %q has format version %d, and this Varve reads version %d",
				ErrMismatch, object.Key, version, markerVersion)
		}
		if err != nil {
			continue // Not ours: some tools create an object for each folder.
		}
		if m.ClusterID, err = uuid.Parse(id); err == nil {
			markers = append(markers, m)
		}
	}
	return markers, nil
}

var errUnmarked = fmt.Errorf("%w: the database already keeps its records under another bucket or prefix, "+
	"so give --bucket the URL that the cluster was started with", ErrMismatch)

// Check returns nil if the prefix belongs to that incarnation of the cluster.
func (m Marker) Check(ctx context.Context, b bucket.Bucket) error {
	markers, err := Markers(ctx, b)
	if err != nil {
		return err
	}
	found := false
	for _, other := range markers {
		switch {
		case other.ClusterID != m.ClusterID:
			return fmt.Errorf("%w: the bucket prefix belongs to another database (cluster %s), so point --postgres at that "+
				"database, give --bucket a new prefix, or rebuild a lost database with `varve restore`", ErrMismatch, other.ClusterID)
		case other.Incarnation > m.Incarnation:
			return fmt.Errorf("%w: this database was retired when the cluster was restored into another, "+
				"so point --postgres at the restored one", ErrMismatch)
		}
		found = found || other == m
	}
	if !found {
		return errUnmarked
	}
	return nil
}

// Bind checks the prefix at start-up, and marks it if both it and the database
// are new. It returns the marker to check against from then on.
func Bind(ctx context.Context, store *metadata.Store, b bucket.Bucket) (Marker, error) {
	identity, err := store.Identity(ctx)
	if err != nil {
		return Marker{}, err
	}
	m := Marker{identity.ClusterID, identity.Incarnation}
	err = m.Check(ctx, b)
	if identity.BucketBound {
		return m, err
	}
	if errors.Is(err, errUnmarked) {
		if err := m.Write(ctx, b); err != nil {
			return m, err
		}
		// Of two clusters that mark a prefix at once, at least one sees the other.
		if err = m.Check(ctx, b); errors.Is(err, ErrMismatch) {
			return m, errors.Join(err, b.Delete(ctx, []string{m.key()}))
		}
	}
	if err != nil {
		return m, err
	}
	return m, store.BindBucket(ctx)
}
