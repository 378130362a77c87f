// Package binding ties a bucket prefix to one database. If two databases shared a prefix, each would give out the
// other's offsets and delete the other's objects.
//
// A marker (marker.go) says which cluster the prefix belongs to, and which incarnation of it. Bucket serials
// (serial.go) tell that cluster's database from an older copy of it. A Checker (checker.go) compares both with the
// database while a broker runs. An idle cluster writes no serials, so before a broker starts on a possible copy, or a
// restore begins, the brokers are also asked whether they are running (running.go, question.go). A journal bucket
// has a marker of another kind (journal_bucket.go). docs/format/bucket.md specifies what is stored.
package binding

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
)

// ErrMismatch means that the bucket prefix is not this database's. A broker must stop on it.
var ErrMismatch = errors.New("the bucket and the database do not belong together")

// Folder holds the markers and the serials.
const Folder = "cluster/"

const markerVersion = 1

// Marker names one incarnation of one cluster. Both are in the key of its object, so one listing checks it.
type Marker struct {
	ClusterID   uuid.UUID
	Incarnation int64
}

func (m Marker) key() string {
	return fmt.Sprintf("%sv%d.%010d.%s", Folder, markerVersion, m.Incarnation, m.ClusterID)
}

// Write puts the marker in the bucket.
func (m Marker) Write(ctx context.Context, b bucket.Bucket) error {
	const text = "This prefix belongs to a Varve cluster. Do not remove this object.\n"
	return b.Put(ctx, m.key(), bucket.BytesBody([]byte(text)))
}

// Markers returns the prefix's markers, oldest incarnation first.
func Markers(ctx context.Context, b bucket.Bucket) ([]Marker, error) {
	keys, err := list(ctx, b, Folder+"v", "")
	if err != nil {
		return nil, err
	}
	return markersAmong(keys)
}

func list(ctx context.Context, b bucket.Bucket, prefix, after string) (keys []string, err error) {
	for object, err := range b.List(ctx, prefix, after) {
		if err != nil {
			return nil, err
		}
		keys = append(keys, object.Key)
	}
	return keys, nil
}

func markersAmong(keys []string) ([]Marker, error) {
	var markers []Marker
	for _, key := range keys {
		if strings.HasPrefix(key, journalMarkerPrefix) {
			return nil, fmt.Errorf("%w: the bucket prefix is a cluster's --journal-bucket, so give --bucket another",
				ErrMismatch)
		}
		var m Marker
		var version int
		var id string
		// A later version may lay out the rest of its key in another way.
		fields, err := fmt.Sscanf(strings.TrimPrefix(key, Folder), "v%d.%d.%s", &version, &m.Incarnation, &id)
		if fields > 0 && version != markerVersion {
			return nil, fmt.Errorf("%w: the marker %q has format version %d, and this Varve reads version %d",
				ErrMismatch, key, version, markerVersion)
		}
		if err != nil {
			continue // It is a serial, or an object that some tool has created for the folder.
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
	return m.checkAmong(markers)
}

func (m Marker) checkAmong(markers []Marker) error {
	found := false
	for _, other := range markers {
		switch {
		case other.ClusterID != m.ClusterID:
			return fmt.Errorf("%w: the bucket prefix belongs to another database (cluster %s), so point --postgres "+
				"at that database, give --bucket a new prefix, or rebuild a lost database with `varve restore`",
				ErrMismatch, other.ClusterID)
		case other.Incarnation > m.Incarnation:
			return fmt.Errorf("%w: this database was retired when the cluster was restored into another or "+
				"adopted another, so point --postgres at that one", ErrMismatch)
		}
		found = found || other == m
	}
	if !found {
		return errUnmarked
	}
	return nil
}

// Bind checks the prefix when a broker starts, and marks it if both it and the database are new. It returns the marker
// to check against from then on.
func Bind(ctx context.Context, store metadata.IdentityStore, b bucket.Bucket) (Marker, error) {
	identity, err := store.Read(ctx)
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
		// If two clusters mark a prefix at once, at least one sees the other here and withdraws.
		if err = m.Check(ctx, b); errors.Is(err, ErrMismatch) {
			return m, errors.Join(err, b.Delete(ctx, []string{m.key()}))
		}
	}
	if err != nil {
		return m, err
	}
	return m, store.BindBucket(ctx)
}
