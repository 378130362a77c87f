package tiering_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
)

// transact appends producer 7's batch, which Postgres said is in that transaction.
func (n *node) transact(checked tiering.TransactionSerial, sequence int32) error {
	batch := recordtest.Build(
		recordtest.Spec{Transactional: true, ProducerID: 7, Sequence: sequence},
		recordtest.Item{Value: []byte("x")},
	)
	receipt, err := n.partition(0).Append(n.ctx(), batch, n.request(journal.Small), checked)
	if err != nil {
		return err
	}
	n.log.Flush()
	return receipt.Wait(n.ctx())
}

// poll is a look for owed markers that found producer 7's. What it returns writes it.
func (n *node) poll(serial tiering.TransactionSerial, commits bool) func(leader *node) {
	marked, at := model.TransactionPartition{Partition: n.partition(0).ID(), ProducerID: 7, Serial: serial}, time.Now()
	return func(leader *node) {
		leader.partition(0)
		n.must(
			leader.log.WriteMarkers(n.ctx(), []model.OwedMarker{{TransactionPartition: marked, Commits: commits}}, at),
		)
	}
}

// expectStable writes a plain record, which follows any marker, and checks the bounds then.
func (n *node) expectStable(stable, end int64) {
	n.t.Helper()
	n.write(0, "plain")
	if got, err := n.partition(0).Bounds(); err != nil || got.LastStableOffset != stable || got.HighWatermark != end {
		n.fatalf("the bounds are %+v, %v, want stable %d and end %d", got, err, stable, end)
	}
}

func (n *node) expectAborts(offset int64, want ...model.Abort) {
	n.t.Helper()
	batches, err := n.partition(0).Read(n.ctx(), tiering.Position{Offset: offset, CommittedOnly: true}, 1)
	n.must(err)
	defer batches.Release()
	if len(batches.Chunks) == 0 || !slices.Equal(batches.Aborts, want) {
		n.fatalf(
			"offset %d comes in %d chunks with aborts %v, want %v",
			offset,
			len(batches.Chunks),
			batches.Aborts,
			want,
		)
	}
}

func TestRaceCheckedBatchLandsAfterItsMarker(t *testing.T) {
	n := newFixture(t).lead(1)
	late := func(checked tiering.TransactionSerial, sequence int32) {
		t.Helper()
		if err := n.transact(checked, sequence); !errors.Is(err, tiering.ErrNotInTransaction) {
			t.Fatalf("a batch checked at serial %d, before the marker, got %v", checked, err)
		}
	}
	n.poll(1, false)(n)
	late(1, 0)
	late(tiering.Unchecked, 0)
	n.expectStable(2, 2)
	n.must(n.transact(2, 0))
	late(1, 1)
}

func TestRaceStalePollWritesAMarkerAgain(t *testing.T) {
	n := newFixture(t).lead(1)
	n.must(n.transact(1, 0))
	stale := n.poll(1, true)
	n.poll(1, true)(n)
	n.must(n.transact(2, 1))
	stale(n)
	n.expectStable(2, 4)

	// A new leader has no memory of serials.
	n = n.replace()
	stale(n)
	n.expectStable(2, 5)
}

func TestRaceMarkerClearsOnlyItsOwnSerial(t *testing.T) {
	n := newFixture(t).lead(1)
	n.Exec(
		`INSERT INTO transaction_partitions (partition_id, producer_id, serial) VALUES ($1, 7, 2)`,
		n.partition(0).ID(),
	)
	for serial, left := range []int64{1, 0} {
		n.poll(int64(serial+1), true)(n)
		n.write(0, "plain")
		if got := n.Int(`SELECT count(*) FROM transaction_partitions`); got != left {
			t.Errorf("the marker of serial %d left %d rows of serial 2", serial+1, got)
		}
	}
}

func TestRaceCheckpointWithAMarkerThatNeverCommits(t *testing.T) {
	n := newFixture(t).lead(1)
	n.must(n.transact(1, 0))
	never := n.postgres.HoldStatement(journalCommit)
	n.poll(1, false)(n)
	never.Await()
	n.must(n.log.Checkpoint(n.ctx()))

	n = n.replace()
	n.expectStable(0, 2)
	n.poll(1, false)(n)
	n.expectStable(4, 4)
	n.expectAborts(0, model.Abort{ProducerID: 7, MarkerOffset: 2})
}

func TestRaceCheckpointWithATransactionThatNeverOpens(t *testing.T) {
	n := newFixture(t).lead(1)
	n.write(0, "plain")
	never := n.postgres.HoldStatement(journalCommit)
	batch := recordtest.Build(recordtest.Spec{Transactional: true, ProducerID: 7}, recordtest.Item{})
	_, err := n.partition(0).Append(n.ctx(), batch, n.request(journal.Small), 1)
	n.must(err)
	n.log.Flush()
	never.Await()
	n.must(n.log.Checkpoint(n.ctx()))
	n.replace().expectStable(2, 2)
}

func TestRaceAbortsAreDroppedBeforeTheLeaderKnowsTheLogStart(t *testing.T) {
	n := newFixture(t).lead(1)
	n.must(n.transact(1, 0))
	n.poll(1, false)(n)
	n.expectStable(3, 3)
	n.must(n.log.Checkpoint(n.ctx()))

	lookup, p := n.postgres.HoldStatement("FROM aborts"), n.partition(0)
	read := inBackground(func() error {
		_, err := p.Read(t.Context(), tiering.Position{CommittedOnly: true}, 1)
		return err
	})
	lookup.Await()
	n.Exec(`UPDATE partitions SET log_start = 2; DELETE FROM aborts`)
	lookup.Release()
	if err := read(); !errors.Is(err, model.ErrRemoved) {
		t.Errorf("the read of an aborted record whose abort has gone gave %v", err)
	}
}

func TestAbortIsFoundSegmentsAfterItsRecords(t *testing.T) {
	n := newFixture(t).lead(1)
	for sequence := range int32(3) {
		n.must(n.transact(1, sequence))
		n.must(n.log.Checkpoint(n.ctx()))
	}
	n = n.replace()
	n.expectStable(0, 4)
	n.poll(1, false)(n)
	n.expectStable(6, 6)
	check := func() {
		t.Helper()
		for offset := range int64(5) {
			n.expectAborts(offset, model.Abort{ProducerID: 7, MarkerOffset: 4})
		}
		n.expectAborts(5)
	}
	check()
	n = n.replace()
	check()
	n.must(n.log.Checkpoint(n.ctx()))
	check()
	n = n.replace()
	check()
}
