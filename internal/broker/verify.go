package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	// bindTimeout bounds what a broker asks of the bucket as it starts.
	bindTimeout   = 8 * time.Second
	announcePause = 5 * time.Second
)

// verifyDatabase runs before each session. It refuses a database that does not belong to the bucket, has lost commits
// or could lose them in a power cut. It returns the checker that goes on checking the binding during the session.
func (b *Broker) verifyDatabase(
	ctx context.Context, db *metadata.Database, identity model.Identity, last *lastSession,
) (checker *binding.Checker, err error) {
	if !b.config.TrustPostgresStorage {
		if err := db.RequireDurable(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case last.checker != nil && last.checker.ClusterID != identity.ClusterID:
		return nil, fmt.Errorf("%w: the database no longer holds this broker's cluster, so it has come back empty or "+
			"--postgres now leads to another: point --postgres at the cluster's own database or, if that is lost, "+
			"run `varve restore` into an empty one", binding.ErrMismatch)
	case last.checker != nil && last.checker.Incarnation == identity.Incarnation:
		checker, err = b.verifySameDatabase(ctx, db, last)
	default:
		checker, err = b.bindBucket(ctx, db)
		if err == nil {
			err = binding.RequireOriginal(ctx, db.Identity, identity.ClusterID)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := db.Identity.RequireNoLostCommits(ctx); err != nil {
		return nil, err
	}
	return checker, db.Identity.RepairSequences(ctx)
}

// verifySameDatabase checks that a database from which this broker has already served has not gone back in time
// since. It works during an outage of the bucket.
func (b *Broker) verifySameDatabase(
	ctx context.Context, db *metadata.Database, last *lastSession,
) (*binding.Checker, error) {
	checker, err := binding.NewChecker(ctx, binding.Config{
		Marker: last.checker.Marker, Bucket: b.bucket, Serials: db.BucketSerials, Identity: db.Identity,
		LastSeen: last.checker.LastSeenSerial(),
	})
	if err != nil {
		return nil, err
	}
	if err := checker.CheckThroughOutage(ctx); err != nil {
		return nil, err
	}
	return checker, db.Identity.RequireProgress(ctx, last.progress)
}

// bindBucket checks a database from which this broker has not served yet against the bucket, and binds the two if
// both are new.
func (b *Broker) bindBucket(ctx context.Context, db *metadata.Database) (checker *binding.Checker, err error) {
	err = b.askBucket(ctx, func(ctx context.Context) error {
		marker, err := binding.Bind(ctx, db.Identity, b.bucket)
		if err != nil {
			return err
		}
		checker, err = binding.NewChecker(ctx, binding.Config{
			Marker: marker, Bucket: b.bucket, Serials: db.BucketSerials, Identity: db.Identity,
		})
		if err != nil {
			return err
		}
		if err := check.NotBehind(ctx, db.Catalogs, b.bucket, checker); err != nil {
			return err
		}
		return bucketcheck.Require(ctx, b.bucket, b.config.Logger)
	})
	return checker, err
}

// announceAgain lists this broker in the bucket, for a session that began serving without waiting for that. It keeps
// trying, since the bucket's newest serial may not list this broker, and the check before the session may have got no
// answer.
func (b *Broker) announceAgain(ctx context.Context, checker *binding.Checker) error {
	for {
		err := checker.Announce(ctx)
		if err == nil || errors.Is(err, binding.ErrMismatch) {
			return err
		}
		if !wake.Sleep(ctx, announcePause) {
			return nil
		}
	}
}

// askBucket runs a step of starting under a timeout. If the bucket fails, the error says what the operator can do.
func (b *Broker) askBucket(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	err := step(ctx)
	if err != nil && !errors.Is(err, binding.ErrMismatch) {
		return bucket.Explain(b.config.BucketURL, err)
	}
	return err
}
