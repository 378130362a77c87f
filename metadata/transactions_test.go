package metadata

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/varvelog/varve/metadata/model"
)

// unread returns a change to the given phase, for the producer that createTransaction gave the id.
func unread(id string, phase model.Phase, partitions ...int64) model.TransactionChange {
	p := model.Producer{ID: int64(id[0])}
	return model.TransactionChange{
		Transaction: model.Transaction{
			ID: id, Version: model.Unread, Producer: p, Previous: model.NoProducer,
			Phase: phase, Serial: model.AnySerial,
		},
		Expected: p, AddPartitions: partitions, Decides: phase != model.PhaseOngoing,
	}
}

func (f *groupFixture) createTransaction(id string) {
	row := model.Transaction{ID: id, Producer: model.Producer{ID: int64(id[0])}, Phase: model.PhaseEmpty, TimeoutMs: 7}
	f.ok(f.Transactions.Create(f.t.Context(), row))
}

func TestAnUnreadChangeMatchesOnlyTheRowsThatItMay(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	f.createTransaction("x")
	add, commit := unread("x", model.PhaseOngoing, 1), unread("x", model.PhaseCommitted)
	fenced, early, withOffsets := add, commit, add
	fenced.Expected.Epoch, early.Serial, withOffsets.HasOffsets = 1, 0, true
	step := func(what string, c model.TransactionChange, saved bool, serial int64, hasOffsets bool) {
		t.Helper()
		err := f.save(c)
		row, readErr := f.Transactions.Read(t.Context(), "x")
		f.ok(readErr)
		if !saved && !errors.Is(err, model.ErrTransactionChanged) || saved && err != nil ||
			row.Serial != serial || row.HasOffsets != hasOffsets || row.TimeoutMs != 7 {
			t.Fatalf("%s gave %v, and left %+v", what, err, row)
		}
	}
	step("a commit with nothing open", commit, false, 0, false)
	step("another epoch", fenced, false, 0, false)
	step("a beginning", withOffsets, true, 1, true)
	step("an addition", add, true, 1, true)
	step("a commit of an earlier serial", early, false, 1, true)
	step("a commit", commit, true, 1, true)
	step("a beginning while a marker is owed", add, false, 1, true)
	f.exec(`DELETE FROM transaction_partitions`)
	step("the next beginning", add, true, 2, false)
}

func TestChangesThatShareAStatementKeepToTheirOwnTransactions(t *testing.T) {
	t.Parallel()
	f := &stagingFixture{groupFixture: newGroupFixture(t)}
	stage := func(id string, offset int64, partitions ...int64) model.TransactionChange {
		c := unread(id, model.PhaseOngoing, partitions...)
		c.Group, c.AddOffsets = oddGroup, []model.GroupOffset{{Topic: f.topic, Partition: 1, Offset: offset}}
		return c
	}
	for _, id := range []string{"a", "b", "c"} {
		f.createTransaction(id)
	}
	_, err := f.Transactions.Save(t.Context(), stage("c", 30, 1, 2), stage("a", 10, 2))
	f.ok(errors.Join(err, f.save(stage("b", 20)), f.save(stage("c", 40))))

	got, err := f.Transactions.Save(t.Context(), unread("c", model.PhaseAborted), unread("b", model.PhaseCommitted),
		unread("none", model.PhaseOngoing, 1), unread("a", model.PhaseCommitted), unread("a", model.PhaseAborted))
	f.ok(err)
	owing := func(partitions ...int64) *model.SavedTransaction {
		return &model.SavedTransaction{Serial: 1, Partitions: map[model.SessionID][]int64{{}: partitions}}
	}
	owingNone := &model.SavedTransaction{Serial: 1, Partitions: map[model.SessionID][]int64{}}
	want := []*model.SavedTransaction{owing(1, 2), owingNone, nil, owing(2), nil}
	if diff := cmp.Diff(want, got); diff != "" || f.offset() != 20 {
		t.Errorf("the offset is %d, want 20, and the outcomes differ by:\n%s", f.offset(), diff)
	}
}

// The second statement takes its snapshot, and then waits for the first one's lock on the transaction's row.
func TestRaceUnreadChangeWaitsForAnotherBrokers(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	brokers := []*groupFixture{f, f.otherBroker()}
	race := func(changes ...model.TransactionChange) (errs [2]error) {
		obstacle, err := f.pool.Begin(t.Context())
		f.ok(err)
		_, err = obstacle.Exec(t.Context(), `SELECT FROM transactions FOR UPDATE`)
		f.ok(err)
		ended := make(chan error, len(changes))
		for i, c := range changes {
			go func() { errs[i] = brokers[i].save(c); ended <- nil }()
			f.awaitLockWaits(i+1, ended)
		}
		f.ok(errors.Join(obstacle.Rollback(t.Context()), <-ended, <-ended))
		return errs
	}
	f.createTransaction("x")
	if errs := race(unread("x", model.PhaseOngoing, 1), unread("x", model.PhaseOngoing)); errs != [2]error{} {
		t.Errorf("two leaders that begin one transaction got %v", errs)
	}
	// The decision would miss the new partition, which would then never get its marker.
	errs := race(unread("x", model.PhaseOngoing, 2), unread("x", model.PhaseCommitted))
	if errs[0] != nil || !errors.Is(errs[1], model.ErrTransactionChanged) {
		t.Errorf("an addition and the decision behind it got %v", errs)
	}
	errs = race(unread("x", model.PhaseCommitted), unread("x", model.PhaseOngoing, 1))
	if errs[0] != nil || !errors.Is(errs[1], model.ErrTransactionChanged) {
		t.Errorf("a decision and the addition behind it got %v", errs)
	}
	if row, err := f.Transactions.Read(t.Context(), "x"); err != nil || row.Serial != 1 || len(row.Partitions) != 2 {
		t.Errorf("the transaction is %+v, %v", row, err)
	}
}

// The tables are nearly empty, which is when a scan looks cheapest, and the plan is kept while dead rows pile up.
func TestTransactionsFindTheirRowsByKey(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	f.createTransaction("x")
	f.ok(f.save(unread("x", model.PhaseOngoing, 1)))
	conn, err := f.transactionConn.Acquire(t.Context())
	f.ok(err)
	defer conn.Release()
	for _, statistics := range []string{`SELECT`, `VACUUM ANALYZE`} {
		f.exec(statistics)
		for _, sql := range []string{saveTransactionsSQL, commitMarkersSQL} {
			prepared, err := conn.Conn().PgConn().Prepare(t.Context(), "planned", sql, nil)
			f.ok(err)
			nulls := strings.Repeat(", NULL", len(prepared.ParamOIDs))[1:]
			explain := fmt.Sprintf(`EXPLAIN (COSTS OFF) EXECUTE planned(%s); DEALLOCATE planned`, nulls)
			results, err := conn.Conn().PgConn().Exec(t.Context(), explain).ReadAll()
			f.ok(err)
			plan := column(results[0].Rows, func(row [][]byte) string { return string(row[0]) })
			for i, step := range plan {
				byKey := i+1 < len(plan) && strings.Contains(plan[i+1], "Index Cond")
				if strings.Contains(step, "Seq Scan") || strings.Contains(step, "Scan using") && !byKey {
					t.Errorf("after %s, a plan reads every row: %s", statistics, strings.TrimSpace(step))
				}
			}
		}
	}
}
