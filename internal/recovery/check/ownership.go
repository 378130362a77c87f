package check

import (
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"

	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
)

// NotBehind returns binding.ErrMismatch unless the bucket is this database's, and has nothing that the database lacks:
// neither a serial nor a catalog.
func NotBehind(ctx context.Context, catalogs metadata.CatalogStore, b bucket.Bucket, bound *binding.Checker) error {
	if err := bound.Check(ctx); err != nil {
		return err
	}
	// No catalog that the database has begun sorts after this key.
	highestKnown := func() (string, error) {
		status, err := catalogs.Status(ctx)
		return catalog.Key(bound.Incarnation, status.Serial, uuid.Max), err
	}
	after, err := highestKnown()
	if err != nil {
		return err
	}
	var newest string
	for object, err := range b.List(ctx, catalog.Folder, after) {
		if err != nil {
			return err
		}
		if strings.HasSuffix(object.Key, ".catalog") {
			newest = object.Key
		}
	}
	if newest == "" {
		return nil
	}
	// Running brokers may have written it since the first look at the database.
	if after, err = highestKnown(); err == nil && newest > after {
		return binding.ErrBehind
	}
	return err
}

// requireOwnDatabase makes the checks on which a broker would refuse the database.
func requireOwnDatabase(ctx context.Context, store *metadata.Database, b bucket.Bucket, marker binding.Marker) error {
	bound, err := binding.NewChecker(ctx, binding.Config{
		Marker: marker, Bucket: b, Serials: store.BucketSerials, Identity: store.Identity,
	})
	if err != nil {
		return err
	}
	if err := NotBehind(ctx, store.Catalogs, b, bound); err != nil {
		return err
	}
	if err := store.Identity.RequireNoLostCommits(ctx); err != nil {
		return err
	}
	return binding.RequireOriginal(ctx, store.Identity, marker.ClusterID)
}

// Durability is the kind of warning for a Postgres server with fsync or full_page_writes off.
const Durability bucketcheck.WarningKind = "durability"

// checkPostgres looks at the server's settings and the database's sequences.
func (c *checker) checkPostgres(ctx context.Context) error {
	if err := c.store.RequireDurable(ctx); errors.Is(err, model.ErrNotDurable) {
		c.report.Warnings = append(c.report.Warnings, bucketcheck.Warning{Kind: Durability, Detail: err.Error()})
	} else if err != nil {
		return err
	}
	behind, err := c.store.Identity.SequencesBehind(ctx)
	for _, name := range behind {
		c.add(Sequence, model.Span{Partition: -1, Base: -1}, "", "the sequence "+name+" is behind the ids in use, "+
			"as after a move by logical replication; the next broker to start repairs it")
	}
	return err
}
