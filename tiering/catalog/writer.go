package catalog

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/spool"
)

const (
	// Once a broker has been writing a catalog for this long, another may take over from it.
	writeTimeout    = time.Minute
	firstRetryPause = 50 * time.Millisecond
	abandonTimeout  = 2 * time.Second
	// A larger catalog waits for its PUT on local disk.
	maxBytesInMemory = 4 << 20
)

// Config is what a Writer needs.
type Config struct {
	Session  model.SessionID
	Catalogs metadata.CatalogStore
	Garbage  metadata.GarbageStore
	Bucket   bucket.Bucket
	// Binding is checked before each catalog is put in the bucket.
	Binding *binding.Checker
	// Scratch returns a file without a name, in which a large catalog waits for its PUT.
	Scratch func() (*os.File, error)
}

// Writer keeps the catalog in the bucket up to date. Every broker has one, and Postgres lets one of them write at a
// time. Any method may return binding.ErrMismatch, on which the broker must stop.
type Writer struct {
	config Config
	// turn is a lock that lets one of this session's calls write at a time.
	turn chan struct{}
}

// NewWriter returns the writer of a session, which must have only one.
func NewWriter(config Config) *Writer { return &Writer{config: config, turn: make(chan struct{}, 1)} }

// Run writes a new catalog whenever topics, offsets, users or ACLs have changed, at most one interval after the change.
// The brokers take turns to look for changes: one of them does so when three quarters of an interval have passed since
// the last look or write in the whole cluster.
func (w *Writer) Run(ctx context.Context, interval time.Duration, logger *slog.Logger) error {
	state := outage.NewReporter(logger, "catalog")
	ticker := time.NewTicker(max(interval/8, firstRetryPause))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		// An error here is not logged, since the renewal of the lease already reports an outage of Postgres.
		due, err := w.config.Catalogs.ClaimReview(ctx, interval/4*3)
		if due {
			err = w.Save(ctx)
		}
		switch {
		case errors.Is(err, binding.ErrMismatch):
			return err
		case due && err != nil:
			state.Failed(err)
		case due:
			state.Worked()
		}
	}
}

// Save writes a catalog if anything has changed. If not, it sends the bucket nothing.
func (w *Writer) Save(ctx context.Context) error {
	err := w.saveIf(ctx, func(c *metadata.CatalogSnapshot) bool {
		if c.Status.Serial == 0 {
			// A cluster gets its first catalog once it is no longer empty.
			c.Status.Digest = contentsDigest(&metadata.CatalogSnapshot{})
		}
		return !bytes.Equal(c.Status.Digest, contentsDigest(c))
	})
	if err != nil {
		return err
	}
	// Even without a change, checkpoints may have caught up so far that older catalogs are no longer needed.
	return w.config.Catalogs.DiscardOld(ctx)
}

// BeforeCheckpoint writes a catalog if the one in the bucket lacks a partition. A restore could not tell which topic
// the segments of that partition belong to. It does so too if an import has changed its state since, so that a restore
// knows which records are imported.
func (w *Writer) BeforeCheckpoint(ctx context.Context) error {
	status, err := w.config.Catalogs.Status(ctx)
	if err == nil && status.LacksPartition {
		err = w.saveIf(ctx, func(c *metadata.CatalogSnapshot) bool { return c.Status.LacksPartition })
	}
	return err
}

// BeforeDeletes is called before objects are deleted that have been garbage for grace. If the catalog in the bucket is
// older than that, and topics or log starts have changed, it writes a new one. A restore from the old one would report
// the deleted records as lost.
func (w *Writer) BeforeDeletes(ctx context.Context, grace time.Duration) error {
	status, err := w.config.Catalogs.Status(ctx)
	if err == nil && status.Age+model.QueueingSlack > grace {
		err = w.saveIf(ctx, func(c *metadata.CatalogSnapshot) bool {
			return c.Status.Serial > 0 && !bytes.Equal(c.Status.TopicsDigest, digest(c.Topics))
		})
	}
	return err
}

// saveIf writes a catalog if stale returns true for a snapshot of the database. While another broker is writing one, it
// waits and then takes a new snapshot.
func (w *Writer) saveIf(ctx context.Context, stale func(*metadata.CatalogSnapshot) bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*writeTimeout)
	defer cancel()
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for pause := firstRetryPause; ; pause = min(2*pause, time.Second) {
		if done, err := w.trySave(ctx, stale); done || err != nil {
			return err
		}
		if !wake.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// trySave reports whether the catalog is up to date. It is not if it was stale and another broker is writing.
func (w *Writer) trySave(ctx context.Context, stale func(*metadata.CatalogSnapshot) bool) (bool, error) {
	object := spool.New(w.config.Scratch, maxBytesInMemory)
	defer object.Close()
	var current bool
	var encoded *metadata.CatalogSnapshot
	err := w.config.Catalogs.Read(ctx, func(c *metadata.CatalogSnapshot) error {
		if current = !stale(c); current || !c.MayBegin {
			return nil
		}
		if err := c.ReadPendingEnds(ctx); err != nil {
			return err
		}
		encoded = c
		return encode(object, c.Catalog, func(add func(model.CatalogOffset) error) error {
			return c.EachOffset(ctx, add)
		})
	})
	if err != nil || encoded == nil {
		return current, err
	}
	return w.write(ctx, encoded, object)
}

// write puts an encoded snapshot in the bucket and records it. It reports false if another broker got in between.
func (w *Writer) write(ctx context.Context, c *metadata.CatalogSnapshot, object *spool.Spool) (bool, error) {
	key := Key(c.Incarnation, c.NextCatalogSerial(), w.config.Session)
	begun, err := w.config.Catalogs.Begin(ctx, c, key, writeTimeout)
	if err == nil && !begun {
		return false, nil
	}
	if err == nil {
		err = w.put(ctx, key, object)
	}
	recorded := false
	if err == nil {
		recorded, err = w.config.Catalogs.Record(ctx, c, key, contentsDigest(c), digest(c.Topics))
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
		defer cancel()
		// If this fails too, other brokers can write again after writeTimeout.
		_ = w.config.Catalogs.Abandon(ctx)
		return false, err
	}
	if !recorded {
		// The broker that took over has queued this key for deletion, but may have deleted it before our PUT landed.
		return false, w.config.Garbage.QueueGarbage(ctx, []string{key})
	}
	return true, w.config.Catalogs.DiscardOld(ctx)
}

func (w *Writer) put(ctx context.Context, key string, object *spool.Spool) error {
	body, err := object.Body()
	if err != nil {
		return err
	}
	if err := w.config.Binding.Check(ctx); err != nil {
		return err
	}
	return w.config.Bucket.Put(ctx, key, body)
}

// contentsDigest changes whenever the database has changed in a way that calls for a new catalog.
func contentsDigest(c *metadata.CatalogSnapshot) []byte {
	return digest([]any{c.CatalogContents, c.OffsetsDigest})
}

func digest(part any) []byte {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(part); err != nil {
		panic(err) // A catalog holds only strings, numbers and bytes.
	}
	return hash.Sum(nil)
}
