// Package check compares a database with its bucket, and changes neither. Start with Run.
//
// Brokers may be at work meanwhile, so an object can go for good reasons. It is deleted only after its last reference,
// and a reference never returns. So a failed read counts as damage only if the database still needs the object
// afterwards.
package check

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/journalbuckets"
)

// Kind is a kind of damage.
type Kind string

// The kinds of damage.
const (
	Missing Kind = "missing"
	Corrupt Kind = "corrupt"
	Gap     Kind = "gap"
	Overlap Kind = "overlap"
	// Sequence is a sequence of the database that would hand out ids which are too low.
	Sequence Kind = "sequence"
)

// Damage is something that readers would meet. Damage to the catalog or to a sequence has no topic.
type Damage struct {
	Kind      Kind   `json:"kind"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	First     int64  `json:"first_offset"`
	Last      int64  `json:"last_offset"`
	Object    string `json:"object,omitempty"`
	Detail    string `json:"detail"`
}

// Orphan is an object that the database does not know.
type Orphan struct {
	Object   string    `json:"object"`
	Bytes    int64     `json:"bytes"`
	Modified time.Time `json:"written_at"`
	// JournalBucket is the URL of the journal bucket that holds it, and empty for the main bucket.
	JournalBucket string `json:"journal_bucket,omitempty"`
}

// Report is the outcome of a check.
type Report struct {
	Objects int64 `json:"objects"`
	Bytes   int64 `json:"bytes"`
	// VerifiedBytes counts the batches whose CRCs were checked.
	VerifiedBytes int64                 `json:"verified_bytes"`
	Damage        []Damage              `json:"damage"`
	Orphans       []Orphan              `json:"orphans"`
	Warnings      []bucketcheck.Warning `json:"warnings"`
}

// width is how many requests are in flight.
const width = 16

type checker struct {
	store *metadata.Database
	// bucket reads journal objects wherever they are, and lists only the main bucket.
	bucket         bucket.Bucket
	journalBuckets *journalbuckets.Set
	report         Report
	// absent are the data keys already reported as missing or cut short.
	absent map[string]bool
}

// Run checks that the log has no gap or overlap and that its objects exist. With deep, it also reads every index and
// batch. An error means that it could not tell. It reaches a journal bucket by the brokers' URL, unless it is among
// those given.
func Run(
	ctx context.Context, store *metadata.Database, b bucket.Bucket, deep bool, given ...journalbuckets.Opened,
) (Report, error) {
	if err := store.Identity.RequireCluster(ctx); err != nil {
		return Report{}, err
	}
	identity, err := store.Identity.Read(ctx)
	if err != nil {
		return Report{}, err
	}
	if !identity.BucketBound {
		return Report{}, errors.New("no broker has started on this database yet: " +
			"give --postgres the URL that the brokers use")
	}
	marker := binding.Marker{ClusterID: identity.ClusterID, Incarnation: identity.Incarnation}
	if err := requireOwnDatabase(ctx, store, b, marker); err != nil {
		return Report{}, err
	}
	warnings, err := bucketcheck.Inspect(ctx, b)
	if err != nil {
		return Report{}, err
	}
	journal := journalbuckets.New(journalbuckets.Config{
		Main: b, Given: given, Cluster: identity.ClusterID, Store: store.JournalBuckets,
		Logger: slog.New(slog.DiscardHandler), Metrics: metrics.New().JournalBuckets,
	})
	if err := journal.Recall(ctx); err != nil {
		return Report{}, err
	}
	c := &checker{store: store, bucket: journal.Bucket(), journalBuckets: journal, absent: map[string]bool{}}
	c.report = Report{Damage: []Damage{}, Orphans: []Orphan{}, Warnings: warnings}
	steps := []func(context.Context) error{
		c.checkPostgres, c.checkOffsets, c.checkJournalBuckets, c.checkObjects, c.checkCatalog,
	}
	if deep {
		steps = append(steps, c.readEverything)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	return c.report, ctx.Err()
}

func (c *checker) add(kind Kind, span model.Span, object, detail string) {
	damage := Damage{kind, span.Topic, span.Partition, span.Base, span.End - 1, object, detail}
	c.report.Damage = append(c.report.Damage, damage)
}

func (c *checker) checkOffsets(ctx context.Context) error {
	found, err := c.store.Recovery.GapsAndOverlaps(ctx)
	for _, s := range found {
		if s.Overlap {
			c.add(Overlap, s.Span, "", "the database records these offsets twice")
		} else {
			c.add(Gap, s.Span, "", fmt.Sprintf("no segment or journal row holds these %d offsets", s.End-s.Base))
		}
	}
	return err
}
