package metadata

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata/model"
)

func TestBrokersThatStartTogetherMigrateOnceAndGetTheirOwnIDs(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	ids := make([]int32, 4)
	var brokers errgroup.Group
	for i := range ids {
		brokers.Go(func() error {
			store, err := Open(t.Context(), url)
			if err != nil {
				return err
			}
			defer store.Close()
			session, err := store.OpenSession(t.Context(), Registration{Place: fmt.Sprint(i), Lease: time.Minute})
			if err != nil {
				return err
			}
			defer session.Disconnect()
			ids[i], err = session.Join(t.Context())
			return err
		})
	}
	if err := brokers.Wait(); err != nil {
		t.Fatal(err)
	}
	if slices.Sort(ids); !slices.Equal(ids, []int32{1, 2, 3, 4}) {
		t.Errorf("the node ids are %v", ids)
	}
}

func TestSchemaFromALaterVersionIsRefused(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	store, err := Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if _, err := store.pool.Exec(t.Context(), `UPDATE cluster SET min_migration = 9999`); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), url); !errors.Is(err, model.ErrSchemaTooNew) {
		t.Errorf("Open gave %v", err)
	}
}
