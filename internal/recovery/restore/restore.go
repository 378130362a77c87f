// Package restore rebuilds a lost database from the bucket's catalog and indexes. Start with Run.
//
// It first retires the old database by writing a new marker, so that no old broker deletes what the restore finds. It
// fills the database last, in one transaction, so an interrupted restore leaves it empty and can be run again.
package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/journalbuckets"
	"github.com/varvelog/varve/tiering/segment"
)

var errOvertaken = errors.New("another restore of this bucket is under way or has just ended; " +
	"if it has failed, run this one again")

// Report says what a restore brought back.
type Report struct {
	// ClusterID is in base64, as Kafka clients are told it.
	ClusterID   string `json:"cluster_id"`
	Incarnation int64  `json:"incarnation"`
	DryRun      bool   `json:"dry_run"`
	// CatalogTime is when topics, settings and group offsets were last saved.
	CatalogTime time.Time   `json:"catalog_taken_at"`
	Partitions  []Partition `json:"partitions"`
	// GroupOffsets counts all of them, and ClampedOffsets those moved back to their log's end.
	GroupOffsets   int `json:"group_offsets"`
	ClampedOffsets int `json:"clamped_offsets"`
	// OffsetsTime is that of the catalog that the group offsets come from. It is before CatalogTime if records were
	// lost that had been acknowledged by then.
	OffsetsTime time.Time `json:"offsets_taken_at"`
	// RewoundOffsets counts the offsets that were moved back for that reason.
	RewoundOffsets int `json:"rewound_offsets"`
	// GroupsFromStart had no offset in some partition by then, and were moved to the start of its log.
	GroupsFromStart []string `json:"groups_from_start"`
	// OffsetsMayBeAhead says that the catalog from before the lost records is missing.
	OffsetsMayBeAhead bool                   `json:"offsets_may_be_ahead"`
	Unreadable        []inventory.Unreadable `json:"unreadable"`
}

// Partition is how far one partition was restored.
type Partition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Start     int64  `json:"start_offset"`
	End       int64  `json:"end_offset"`
	// Aborted counts the transactions that were open at End.
	Aborted int             `json:"aborted_transactions"`
	Gaps    []inventory.Gap `json:"gaps"`
}

// DryRun reports what Run would restore, and changes nothing. If postgresURL is not empty, it also refuses a database
// that Run would.
func DryRun(
	ctx context.Context, postgresURL string, b bucket.Bucket, journal ...journalbuckets.Opened,
) (Report, error) {
	if postgresURL != "" {
		store, err := metadata.OpenReadOnly(ctx, postgresURL)
		if err != nil {
			return Report{}, err
		}
		defer store.Close()
		if err := store.Recovery.RequireEmpty(ctx); err != nil {
			return Report{}, err
		}
	}
	marker, err := nextMarker(ctx, b)
	if err != nil {
		return Report{}, err
	}
	if _, err := identifyJournalBuckets(ctx, journal, marker.ClusterID); err != nil {
		return Report{}, err
	}
	r := &rebuild{bucket: b, report: Report{DryRun: true}}
	err = r.plan(ctx, marker)
	return r.report, err
}

// Run fills the empty database at postgresURL, and retires the old one for good. It takes no records from
// the journal buckets, and only has what is left in them deleted later.
func Run(
	ctx context.Context, postgresURL string, b bucket.Bucket, journal ...journalbuckets.Opened,
) (Report, error) {
	// The checks use a read-only connection, so that a database which is refused is not even migrated.
	untouched, err := metadata.OpenReadOnly(ctx, postgresURL)
	if err != nil {
		return Report{}, err
	}
	defer untouched.Close()
	unlock, err := untouched.Recovery.LockForRestore(ctx)
	if err != nil {
		return Report{}, err
	}
	defer unlock()
	if err := untouched.Recovery.RequireEmpty(ctx); err != nil {
		return Report{}, err
	}
	marker, err := nextMarker(ctx, b)
	if err != nil {
		return Report{}, err
	}
	journalBuckets, err := identifyJournalBuckets(ctx, journal, marker.ClusterID)
	if err != nil {
		return Report{}, err
	}
	store, err := metadata.Open(ctx, postgresURL)
	if err != nil {
		return Report{}, err
	}
	defer store.Close()

	r := &rebuild{bucket: b, writer: segment.Writer{Bucket: b, Keys: segment.NewKeys(uuid.New())}}
	r.journalBuckets = journalBuckets
	if err := r.retireAndFill(ctx, store.Recovery, marker); err != nil {
		return Report{}, fmt.Errorf("%w (the old database may be retired already; "+
			"run the restore again to finish)", err)
	}
	return r.report, nil
}

func (r *rebuild) retireAndFill(ctx context.Context, store metadata.RecoveryStore, marker binding.Marker) error {
	if err := marker.Write(ctx, r.bucket); err != nil {
		return err
	}
	if err := r.plan(ctx, marker); err != nil {
		return err
	}
	if err := r.reviewObjects(ctx); err != nil {
		return err
	}
	if err := r.reviewJournalBuckets(ctx); err != nil {
		return err
	}
	if err := r.publish(ctx, marker); err != nil {
		return err
	}
	return store.Restore(ctx, r.result)
}

// nextMarker returns the marker of the next incarnation. It fails if there is no catalog to restore from.
func nextMarker(ctx context.Context, b bucket.Bucket) (binding.Marker, error) {
	c, err := catalog.Newest(ctx, b)
	if err != nil {
		return binding.Marker{}, err
	}
	markers, err := binding.Markers(ctx, b)
	last := c.Incarnation
	for _, m := range markers {
		if m.ClusterID != c.ClusterID {
			return m, fmt.Errorf("the catalog is of cluster %s, and the prefix has a marker of cluster %s: "+
				"two clusters' objects have been mixed, so copy one's to a prefix of their own",
				c.ClusterID, m.ClusterID)
		}
		last = max(last, m.Incarnation)
	}
	return binding.Marker{ClusterID: c.ClusterID, Incarnation: last + 1}, err
}

// publish writes the new incarnation's first catalog, so that a later restore starts above this one's ids. Then it
// looks for the catalog or marker of another restore. If two run at once, at least one of them sees the other and gives
// up.
func (r *rebuild) publish(ctx context.Context, marker binding.Marker) error {
	object, err := catalog.Encode(r.result.Catalog)
	if err != nil {
		return err
	}
	key := catalog.Key(marker.Incarnation, 1, uuid.New())
	if err := r.bucket.Put(ctx, key, bucket.BytesBody(object)); err != nil {
		return err
	}
	keys, err := catalog.Keys(ctx, r.bucket)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(keys, func(k string) bool { return k == key })
	err = marker.Check(ctx, r.bucket)
	prefix := catalog.IncarnationPrefix(marker.Incarnation)
	sameIncarnation := func(k string) bool { return strings.HasPrefix(k, prefix) }
	if errors.Is(err, binding.ErrMismatch) || slices.ContainsFunc(others, sameIncarnation) {
		return errors.Join(errOvertaken, r.bucket.Delete(ctx, []string{key}))
	}
	r.result.CatalogKey, r.result.Garbage = key, append(r.result.Garbage, others...)
	return err
}
