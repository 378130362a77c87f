package metadata

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/internal/testkit/pgtest"
	"github.com/varvelog/varve/metadata/access"
)

// Each case commits something that the standby never gets, and then reads it.
func TestRaceFailoverTakesBackWhatWasRead(t *testing.T) {
	ctx := t.Context()
	url := pgtest.StartServer(t, map[string]string{"fsync": "off"}).URL(t)
	store, err := Open(ctx, url)
	f := &groupFixture{Store: store, t: t}
	f.ok(err)
	defer store.Close()
	session, err := store.OpenSession(ctx, Registration{Lease: time.Hour})
	f.ok(err)
	defer session.Disconnect()
	f.createOrders(store, []SessionID{session.ID()})
	f.ok(store.SaveTransaction(ctx, TransactionChange{Transaction: Transaction{ID: "x", Phase: PhaseOngoing}}))
	layout, err := store.ReadLayout(ctx, 0)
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
			f.ok(cutOff.QueryRow(ctx, `SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`).Scan(&waiting))
		}
		runner.Wait()
		return waiting
	}
	for !waits(func(ctx context.Context) error { _, err := store.NewProducerID(ctx); return err }) {
		continue // The new setting has not reached the connection yet.
	}

	for change, read := range map[string]func(context.Context) error{
		`UPDATE cluster SET layout_version = layout_version + 1`: func(ctx context.Context) error {
			_, err := store.ReadLayout(ctx, layout.Version)
			return err
		},
		`INSERT INTO transaction_partitions (partition_id, producer_id, serial, transaction_id, commits, marker_epoch)
		 SELECT id, 1, 1, 'x', true, 0 FROM partitions`: func(ctx context.Context) error {
			_, err := session.OwedMarkers(ctx, 10)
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
			_, err := store.FetchOffsets(ctx, OffsetQuery{Group: "g"})
			return err
		},
		"UnstableOffsets": func(ctx context.Context) error { _, err := store.UnstableOffsets(ctx, "g"); return err },
		"SurveysOf":       func(ctx context.Context) error { _, err := store.SurveysOf(ctx, nil); return err },
		"ReadAccess":      func(ctx context.Context) error { _, err := store.ReadAccess(ctx); return err },
		"ChangeAccess": func(ctx context.Context) error {
			return store.ChangeAccess(ctx, func(*access.Policy) AccessChange { return AccessChange{} })
		},
	} {
		if !waits(call) {
			t.Errorf("%s answers from what the standby lacks", name)
		}
	}
}

func TestRaceFailoverTakesBackATransactionsVersion(t *testing.T) {
	f := newGroupFixture(t)
	save := func(row Transaction) Transaction {
		f.ok(f.SaveTransaction(t.Context(), TransactionChange{Transaction: row}))
		saved, err := f.Transaction(t.Context(), row.ID)
		f.ok(err)
		return saved
	}
	replicated := save(Transaction{ID: "x", Phase: PhaseOngoing})
	f.exec(`CREATE TABLE standby AS TABLE transactions`)
	takenBack := save(replicated)
	f.exec(`UPDATE transactions SET version = (SELECT version FROM standby)`)
	save(replicated)

	if err := f.SaveTransaction(t.Context(), TransactionChange{Transaction: takenBack}); !errors.Is(err, ErrTransactionChanged) {
		t.Errorf("a change to a row that the failover took back: %v", err)
	}
}
