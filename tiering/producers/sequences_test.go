package producers

import (
	"bytes"
	"errors"
	"math"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
)

func twoRecords(producer int64, sequence int32, offset int64) record.Batch {
	batch := recordtest.Build(
		recordtest.Spec{Idempotent: true, ProducerID: producer, Sequence: sequence},
		recordtest.Item{},
		recordtest.Item{},
	)
	batch.Assign(offset, 0)
	return batch
}

func tableWith(batches ...record.Batch) *Table {
	table := newTable(0)
	for _, batch := range batches {
		table.Appended(batch, 0)
		table.Committed(batch, 0)
	}
	return table
}

func TestSequenceWrapsToZero(t *testing.T) {
	for first, next := range map[int32]int32{math.MaxInt32 - 1: 0, math.MaxInt32: 1} {
		table := tableWith(twoRecords(1, first, 0))
		if original, err := table.Check(twoRecords(1, next, 0)); original != nil || err != nil {
			t.Errorf("%d after %d gave %v, %v", next, first, original, err)
		}
		if _, err := table.Check(twoRecords(1, next+1, 0)); !errors.Is(err, ErrOutOfOrder) {
			t.Errorf("%d after %d gave %v", next+1, first, err)
		}
	}
}

func TestOnlyAProducerThatMayHaveExpiredStartsAnywhere(t *testing.T) {
	table := tableWith(twoRecords(5, 0, 0))
	table.Expire(Expiry.Milliseconds())
	if _, err := table.Check(twoRecords(5, 40, 0)); !errors.Is(err, ErrOutOfOrder) {
		t.Errorf("a gap before the expiry gave %v", err)
	}
	table.Expire(Expiry.Milliseconds() + 1)
	table, err := Restore(table.Snapshot(), 0)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := table.Check(twoRecords(5, 40, 0)); err != nil {
		t.Errorf("an expired producer gave %v", err)
	}
	if _, err := table.Check(twoRecords(6, 40, 0)); !errors.Is(err, ErrOutOfOrder) {
		t.Errorf("a later producer gave %v", err)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add(tableWith(twoRecords(1, 0, 0), twoRecords(2, 0, 2), twoRecords(1, 2, 4)).Snapshot())
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		table, err := Restore(snapshot, 0)
		if err != nil {
			return
		}
		for _, p := range table.All() {
			_, _ = table.Check(twoRecords(p.ID, 0, 0))
		}
		if again, err := Restore(table.Snapshot(), 0); err != nil || !bytes.Equal(again.Snapshot(), table.Snapshot()) {
			t.Fatalf("a restored table does not survive a snapshot: %v", err)
		}
	})
}
