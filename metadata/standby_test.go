package metadata

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Each case commits something that the standby never gets, and then reads it.
func TestRaceFailoverTakesBackWhatWasRead(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	url := pgtest.StartServer(t, map[string]string{"fsync": "off"}).URL(t)
	store, err := Open(ctx, url)
	f := &groupFixture{Database: store, t: t}
	f.ok(err)
	defer store.Close()
	session, err := store.OpenSession(ctx, Registration{Lease: time.Hour})
	f.ok(err)
	defer session.Disconnect()
	f.createOrders(store, []model.SessionID{session.ID()})
	f.ok(store.Transactions.Create(ctx, model.Transaction{ID: "x", Phase: model.PhaseOngoing}))
	layout, err := store.Layout.Read(ctx, 0)
	f.ok(err)

	cutOff, err := pgx.Connect(ctx, url+"&synchronous_commit=local")
	f.ok(err)
	defer cutOff.Close(ctx)
	f.exec(`ALTER SYSTEM SET synchronous_standby_names = 'absent'`)
	f.exec(`SELECT pg_reload_conf()`)
	// waits reports whether run waits for the standby.
	waits := func(run func(context.Context) error) (waiting bool) {
		running, cancel := context.WithCancel(ctx)
		var runner sync.WaitGroup
		runner.Go(func() { _ = run(running); cancel() })
		for !waiting && running.Err() == nil {
			f.ok(
				cutOff.QueryRow(ctx, `SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity
 WHERE wait_event = 'SyncRep'`).
					Scan(&waiting),
			)
		}
		runner.Wait()
		return waiting
	}
	for !waits(func(ctx context.Context) error { _, err := store.Transactions.NewProducerID(ctx); return err }) {
		continue // The new setting has not reached the connection yet.
	}

	for change, read := range map[string]func(context.Context) error{
		`UPDATE cluster SET layout_version = layout_version + 1`: func(ctx context.Context) error {
			_, err := store.Layout.Read(ctx, layout.Version)
			return err
		},
		`INSERT INTO transaction_partitions (partition_id, producer_id, serial, transaction_id, commits, marker_epoch)
		 SELECT id, 1, 1, 'x', true, 0 FROM partitions`: func(ctx context.Context) error {
			_, err := store.Transactions.OwedMarkers(ctx, 10)
			return err
		},
	} {
		if waits(read) {
			t.Errorf("a poll that finds nothing waits for the standby, before: %s", change)
		}
		_, err := cutOff.Exec(ctx, change)
		f.ok(err)
		if !waits(read) {
			t.Errorf("a broker acts on what the standby lacks, after: %s", change)
		}
	}
	for name, call := range map[string]func(context.Context) error{
		"FetchOffsets": func(ctx context.Context) error {
			_, err := store.Offsets.Fetch(ctx, model.OffsetQuery{Group: "g"})
			return err
		},
		"UnstableOffsets": func(ctx context.Context) error {
			_, err := store.Transactions.UnstableOffsets(ctx, "g")
			return err
		},
		// Leaders write the markers of a saved decision without asking Postgres again.
		"SaveTransaction": func(ctx context.Context) error {
			decided := model.Transaction{ID: "x", Version: model.Unread, Phase: model.PhaseCommitted}
			_, err := store.Transactions.Save(ctx, model.TransactionChange{Transaction: decided, Decides: true})
			return err
		},
		"PartitionStates": func(ctx context.Context) error {
			_, err := store.Compaction.PartitionStates(ctx, nil)
			return err
		},
		"ReadAccess": func(ctx context.Context) error { _, err := store.Access.Read(ctx); return err },
		"ChangeAccess": func(ctx context.Context) error {
			return store.Access.Change(ctx, func(*access.Policy) model.AccessChange { return model.AccessChange{} })
		},
	} {
		if !waits(call) {
			t.Errorf("%s answers from what the standby lacks", name)
		}
	}
}

func TestRaceFailoverTakesBackATransactionsVersion(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	read := func() model.Transaction {
		row, err := f.Transactions.Read(t.Context(), "x")
		f.ok(err)
		return row
	}
	f.ok(f.Transactions.Create(t.Context(), model.Transaction{ID: "x", Phase: model.PhaseOngoing}))
	replicated := model.TransactionChange{Transaction: read()}
	f.exec(`CREATE TABLE standby AS TABLE transactions`)
	f.ok(f.save(replicated))
	takenBack := model.TransactionChange{Transaction: read()}
	f.exec(`UPDATE transactions SET version = (SELECT version FROM standby)`)
	f.ok(f.save(replicated))

	if err := f.save(takenBack); !errors.Is(err, model.ErrTransactionChanged) {
		t.Errorf("a change to a row that the failover took back: %v", err)
	}
}
