package producers

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/metadata/model"
)

// database keeps a partition's producer state as Postgres does.
type database struct{ model.ProducerState }

func (d *database) store(state model.ProducerState) {
	if !state.ReplacesArchive {
		state.Archive = slices.Concat(d.Archive, state.Archive)
	}
	d.ProducerState = state
}

func (d *database) checkpoint(table *Table, end int64) (sent int) {
	state := table.Checkpoint(true)
	d.store(state)
	table.Stored(state, end)
	return state.Size()
}

func (d *database) load(t *testing.T) *Table {
	t.Helper()
	table, err := Restore(d.Snapshot, d.ForgottenBelow)
	for _, part := range d.Archive {
		err = errors.Join(err, table.RestoreArchive(part, d.ForgottenBelow))
	}
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// history writes to a table, and keeps each producer's state beside it without ever forgetting.
type history struct {
	table    *Table
	truth    map[int64]Producer
	end, now int64
}

func newHistory() *history { return &history{table: newTable(0), truth: map[int64]Producer{}} }

// write commits the producer's next batch, or the marker of its open transaction.
func (h *history) write(id int64, transactional bool) {
	p, known := h.table.Latest(id)
	batch := record.Marker(id, 0, true, h.now)
	if p.TransactionStart == noTransaction {
		spec := recordtest.Spec{Idempotent: true, Transactional: transactional, ProducerID: id}
		if known {
			spec.Sequence, p = p.Recent[0].LastSequence+1, h.truth[id]
		}
		batch = recordtest.Build(spec, recordtest.Item{Timestamp: h.now - id})
	}
	batch.Assign(h.end, 0)
	h.table.Appended(batch, h.now)
	h.table.Committed(batch, h.now)
	h.truth[id], h.end = p.after(batch, h.now), batch.EndOffset()
}

// expect checks that the table has each producer's latest state, or knows that it may have forgotten it.
func (h *history) expect(t *testing.T, table *Table) {
	t.Helper()
	for id, want := range h.truth {
		got, known := table.Latest(id)
		live := want.TransactionStart != noTransaction || want.silence(h.now) <= RetryWindow
		if known && got != want || !known && (live || !table.MayHaveForgotten(id)) {
			t.Fatalf("producer %d is %+v (known: %t), want %+v", id, got, known, want)
		}
	}
}

func TestStoredProducersAreNeverOutdated(t *testing.T) {
	seeds.Run(t, 20, func(t *testing.T, seed uint64) {
		t.Parallel()
		random, h, d := rand.New(rand.NewPCG(seed, 0)), newHistory(), &database{}
		act := func() {
			for range random.IntN(1 << random.IntN(8)) {
				h.now += random.Int64N(time.Minute.Milliseconds() / 4)
				h.write(random.Int64N(300), random.IntN(20) == 0)
			}
			if random.IntN(4) == 0 {
				h.now += random.Int64N(2 * RetryWindow.Milliseconds())
				h.table.Forget(h.now, RetryWindow, random.IntN(1<<random.IntN(9)))
			}
		}
		for range 150 {
			act()
			state, end := h.table.Checkpoint(random.IntN(10) > 0), h.end
			d.store(state)
			h.expect(t, d.load(t))
			switch random.IntN(10) {
			case 0:
				h.table = d.load(t)
			case 1:
				// The leader gave that checkpoint up, and takes its next one for the one that landed.
				h.table.Stored(h.table.Checkpoint(true), end)
			default:
				act()
				h.table.Stored(state, end)
			}
			h.expect(t, h.table)
		}
	})
}

func TestCheckpointsCostWhatHasChanged(t *testing.T) {
	const newcomers, regulars, checkpoints = 15, 50, 1000
	h, d, sent := newHistory(), &database{}, 0
	for i := range int64(checkpoints) {
		for j := range int64(newcomers) {
			h.write(regulars+i*newcomers+j, false)
		}
		for id := range int64(regulars) {
			h.write(id, false)
		}
		h.now += 5 * time.Minute.Milliseconds()
		h.table.Expire(h.now)
		sent += d.checkpoint(h.table, h.end)
	}
	if each := sent / checkpoints / (newcomers + regulars); each > 100 {
		t.Errorf("a checkpoint sends %d bytes for each producer that has changed", each)
	}
	if kept := len(h.table.All()); d.Size() > 64*kept {
		t.Errorf("Postgres holds %d bytes for %d producers", d.Size(), kept)
	}
}

func TestArchivedProducersAreForgottenOnlyToAReaderOfTheSnapshotAlone(t *testing.T) {
	h, d := newHistory(), &database{}
	for id := range int64(2 * maxUnarchived) {
		h.write(2*id, false)
	}
	d.checkpoint(h.table, h.end)
	if _, err := d.load(t).Check(twoRecords(3, 2, 0)); !errors.Is(err, ErrOutOfOrder) {
		t.Errorf("a new producer's second batch gave %v", err)
	}
	d.Archive = nil
	if _, err := d.load(t).Check(twoRecords(4, 1, 0)); err != nil {
		t.Errorf("without the archive, the next batch of a producer in it gave %v", err)
	}
}

func TestProducersInUseAreNeverForgotten(t *testing.T) {
	h := newHistory()
	h.write(1, true)
	h.write(2, false)
	h.write(3, false)
	h.table.Appended(twoRecords(3, 1, h.end), 0)
	if ids := h.table.Expire(2 * Expiry.Milliseconds()); !slices.Equal(ids, []int64{2}) {
		t.Errorf("producers %v were forgotten, want only the one with no transaction and no batch in flight", ids)
	}
}

func TestAFullPartitionKeepsProducersThatMayRetry(t *testing.T) {
	h := newHistory()
	for id := range int64(maxProducers + 2) {
		h.write(id, false)
	}
	if ids := h.table.Expire(RetryWindow.Milliseconds()); len(ids) > 0 {
		t.Errorf("producers %v were forgotten while they may retry", ids)
	}
	if ids := h.table.Expire(RetryWindow.Milliseconds() + 1); !slices.Equal(ids, []int64{0, 1}) {
		t.Errorf("producers %v were forgotten, want the two longest silent", ids)
	}
}

func TestExtremeValuesSurviveBothFormats(t *testing.T) {
	p := Producer{
		ID: math.MaxInt64, Epoch: math.MaxInt16, Count: maxRecent,
		LastOffset: math.MaxInt64, SeenAt: math.MinInt64, TransactionStart: noTransaction,
	}
	for i := range p.Recent {
		odd := int32(i % 2)
		p.Recent[i] = recentBatch{
			math.MaxInt32 * (1 - odd),
			math.MaxInt32 * odd,
			math.MaxInt64 * int64(odd),
			int64(i) << 62,
		}
	}
	if got, whole := entry(appendEntry(nil, p)).decode(); got != p || !whole {
		t.Errorf("an entry gives back %+v, want %+v", got, p)
	}
	// Version 1 is the fields of Producer in order.
	want := must.Get(binary.Append([]byte{1, 0, 0, 0, 0, 0, 0, 0, 9}, binary.BigEndian, p))(t)
	if got := must.Get(Restore(want, 0))(t).Snapshot(); !bytes.Equal(got, want) {
		t.Errorf("the snapshot is %x, want %x", got, want)
	}
}

func FuzzRestoreArchive(f *testing.F) {
	table := tableWith(twoRecords(1, 0, 0), twoRecords(2, 0, 2), twoRecords(1, 2, 4))
	f.Add(table.archiveParts(&table.unarchived)[0])
	f.Fuzz(func(t *testing.T, part []byte) {
		table := newTable(0)
		if table.RestoreArchive(part, 0) != nil {
			return
		}
		d := &database{}
		d.checkpoint(table, math.MaxInt64)
		if !slices.Equal(d.load(t).All(), table.All()) {
			t.Fatal("a restored table does not survive a checkpoint")
		}
	})
}
