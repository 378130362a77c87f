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
	// A writer that takes longer than this may be overtaken.
	writerHold     = time.Minute
	turnPoll       = 50 * time.Millisecond
	abandonTimeout = 2 * time.Second
	// A catalog that is larger than this waits for its PUT on local disk.
	spoolMemory = 4 << 20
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

// Writer is one session's part in keeping the bucket's catalog current. Any of
// its methods may return binding.ErrMismatch, on which the broker must stop.
type Writer struct {
	config Config
	turn   chan struct{}
}

// NewWriter returns the writer of a session, which must have only one.
func NewWriter(config Config) *Writer { return &Writer{config: config, turn: make(chan struct{}, 1)} }

// Run has a change in the bucket within interval. Its writes come at least
// three quarters of interval after any other.
func (w *Writer) Run(ctx context.Context, interval time.Duration, logger *slog.Logger) error {
	state := outage.NewReporter(logger, "catalog")
	ticker := time.NewTicker(max(interval/8, turnPoll))
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		// The session's lease reports an outage of Postgres.
		due, err := w.config.Catalogs.ClaimCatalogReview(ctx, interval/4*3)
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
			c.Status.Digest = contentsDigest(&metadata.CatalogSnapshot{})
		}
		return !bytes.Equal(c.Status.Digest, contentsDigest(c))
	})
	if err != nil {
		return err
	}
	// Checkpoints may have caught up with a catalog since it was written.
	return w.config.Catalogs.ReleaseCatalogs(ctx)
}

// BeforeCheckpoint checks the binding, and sees to it that the catalog has every
// partition: a restore could not name the segments of any other.
func (w *Writer) BeforeCheckpoint(ctx context.Context) error {
	status, err := w.config.Catalogs.CatalogStatus(ctx)
	if err == nil && status.LacksPartition {
		err = w.saveIf(ctx, func(c *metadata.CatalogSnapshot) bool { return c.Status.LacksPartition })
	}
	return err
}

// BeforeDeletes checks the binding, and sees to it that the catalog accounts for
// all that has been garbage for grace: a restore would take it for lost.
func (w *Writer) BeforeDeletes(ctx context.Context, grace time.Duration) error {
	status, err := w.config.Catalogs.CatalogStatus(ctx)
	if err == nil && status.Age+model.QueueingSlack > grace {
		err = w.saveIf(ctx, func(c *metadata.CatalogSnapshot) bool {
			return c.Status.Serial > 0 && !bytes.Equal(c.Status.TopicsDigest, digest(c.Topics))
		})
	}
	return err
}

// saveIf returns once the catalog is not stale, or it has written one itself.
func (w *Writer) saveIf(ctx context.Context, stale func(*metadata.CatalogSnapshot) bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*writerHold)
	defer cancel()
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for pause := turnPoll; ; pause = min(2*pause, time.Second) {
		if done, err := w.trySave(ctx, stale); done || err != nil {
			return err
		}
		if !wake.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

// trySave reports false if the catalog is stale and it is another broker's turn.
func (w *Writer) trySave(ctx context.Context, stale func(*metadata.CatalogSnapshot) bool) (bool, error) {
	object := spool.New(w.config.Scratch, spoolMemory)
	defer object.Close()
	var current bool
	var encoded *metadata.CatalogSnapshot
	err := w.config.Catalogs.ReadCatalog(ctx, func(c *metadata.CatalogSnapshot) error {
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

// write reports false if it is another broker's turn.
func (w *Writer) write(ctx context.Context, c *metadata.CatalogSnapshot, object *spool.Spool) (bool, error) {
	key := Key(c.Incarnation, c.NextSerial(), w.config.Session)
	begun, err := w.config.Catalogs.BeginCatalog(ctx, c, key, writerHold)
	if err == nil && !begun {
		return false, nil
	}
	if err == nil {
		err = w.put(ctx, key, object)
	}
	recorded := false
	if err == nil {
		recorded, err = w.config.Catalogs.RecordCatalog(ctx, c, key, contentsDigest(c), digest(c.Topics))
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
		defer cancel()
		// Failing this, the hold runs out.
		_ = w.config.Catalogs.AbandonCatalog(ctx)
		return false, err
	}
	if !recorded {
		// Whoever took over queued the key, but it may have gone before the PUT landed.
		return false, w.config.Garbage.QueueGarbage(ctx, []string{key})
	}
	return true, w.config.Catalogs.ReleaseCatalogs(ctx)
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

// contentsDigest covers all whose change calls for a new catalog.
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
