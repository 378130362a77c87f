package binding_test

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.MainWithoutLeaks(m)) }

func newDatabase(t *testing.T) metadata.IdentityStore {
	t.Helper()
	store, err := metadata.Open(t.Context(), metadatatest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store.Identity
}

func TestPrefixBelongsToOneDatabase(t *testing.T) {
	ctx, prefix, owner := t.Context(), buckettest.New(t), newDatabase(t)
	marker, err := binding.Bind(ctx, owner, prefix)
	if again, againErr := binding.Bind(ctx, owner, prefix); err != nil || againErr != nil || again != marker {
		t.Fatalf("binding twice gave %v, %v", err, againErr)
	}
	if _, err := binding.Bind(ctx, newDatabase(t), prefix); !errors.Is(err, binding.ErrMismatch) {
		t.Errorf("another database gave %v", err)
	}
	if _, err := binding.Bind(ctx, owner, buckettest.New(t)); !errors.Is(err, binding.ErrMismatch) {
		t.Errorf("another prefix gave %v", err)
	}
	if err := marker.Check(ctx, prefix); err != nil {
		t.Errorf("the refusals harmed the owner: %v", err)
	}

	restored := binding.Marker{ClusterID: marker.ClusterID, Incarnation: marker.Incarnation + 1}
	if err := errors.Join(restored.Write(ctx, prefix), restored.Check(ctx, prefix)); err != nil {
		t.Fatal(err)
	}
	if err := marker.Check(ctx, prefix); !errors.Is(err, binding.ErrMismatch) {
		t.Errorf("the database from before a restore gave %v", err)
	}
}

func TestRaceTwoDatabasesMarkOnePrefix(t *testing.T) {
	prefix, slow, quick := buckettest.Wrap(buckettest.New(t)), newDatabase(t), newDatabase(t)
	var winner binding.Marker
	prefix.Before(func(ctx context.Context, call buckettest.Call) (err error) {
		if call.Op == buckettest.Put {
			prefix.Before(nil)
			winner, err = binding.Bind(ctx, quick, prefix)
		}
		return err
	})
	if _, err := binding.Bind(t.Context(), slow, prefix); !errors.Is(err, binding.ErrMismatch) {
		t.Errorf("the slower database gave %v", err)
	}
	if err := winner.Check(t.Context(), prefix); err != nil {
		t.Errorf("the quicker database gave %v", err)
	}
}

func TestOutageIsNoMismatch(t *testing.T) {
	prefix := buckettest.Wrap(buckettest.New(t))
	prefix.Before(func(context.Context, buckettest.Call) error { return os.ErrDeadlineExceeded })
	if err := (binding.Marker{}).Check(t.Context(), prefix); err == nil || errors.Is(err, binding.ErrMismatch) {
		t.Errorf("Check gave %v", err)
	}
}
