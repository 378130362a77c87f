package tiering_test

import (
	"errors"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// snapshotBytes is what one producer takes in partitions.producer_state.
const snapshotBytes = 155

func batchOf(producer int64, sequence int32) record.Batch {
	spec := recordtest.Spec{Idempotent: true, ProducerID: producer, Sequence: sequence}
	return recordtest.Build(spec, recordtest.Item{})
}

// writeOnce commits a first batch of each producer from one id up to another.
func (n *node) writeOnce(index int32, from, to int64) {
	n.t.Helper()
	p, ctx := n.partition(index), n.ctx()
	var last journal.Receipt
	for id := from; id < to; id++ {
		var err error
		last, err = p.Append(ctx, batchOf(id, 0), n.request(journal.Large), tiering.Unchecked)
		n.must(err)
	}
	n.log.Flush()
	n.must(last.Wait(ctx))
}

// expectRetry checks that a batch which is sent again is answered with its first offset.
func (n *node) expectRetry(index int32, batch record.Batch, want int64) {
	n.t.Helper()
	if got := n.store(index, batch); got != want {
		n.fatalf("producer %d's retry is at offset %d, want %d", batch.ProducerID(), got, want)
	}
}

func TestACheckpointLeavesUnchangedProducersAlone(t *testing.T) {
	const count = 15_000
	f := newFixture(t)
	n := f.lead(1)
	n.writeOnce(0, 1, count+1)
	f.must(n.log.Checkpoint(f.ctx()))
	n.store(0, batchOf(5, 1))
	f.must(n.log.Checkpoint(f.ctx()))
	if size := f.Int(`SELECT length(producer_state) FROM partitions`); size > 2*snapshotBytes {
		t.Errorf("after one producer's batch, a checkpoint stored %d bytes", size)
	}
	if later := f.Int(`SELECT count(*) FROM producer_archives WHERE tiered_end > $1`, count); later > 0 {
		t.Errorf("the second checkpoint wrote %d parts of the archive", later)
	}

	n = n.replace()
	n.expectRetry(0, batchOf(1, 0), 0)
	n.expectRetry(0, batchOf(count, 0), count-1)
	n.expectRetry(0, batchOf(5, 1), count)
	if _, err := n.send(0, batchOf(0, 1)); !errors.Is(err, producers.ErrOutOfOrder) {
		t.Errorf("a new producer's second batch gave %v", err)
	}
}

// olderBroker adds the session of a broker that reads no archives.
func (f *fixture) olderBroker() {
	f.Exec(`INSERT INTO sessions (id, place, addresses, peer_address, lease_expires)
	        VALUES (gen_random_uuid(), 'older', '{}', '', now())`)
}

func TestBesideAnOlderBrokerAllProducersAreInTheSnapshot(t *testing.T) {
	const count = 100
	f := newFixture(t)
	n := f.lead(1)
	expectStored := func(inSnapshot, parts int64) {
		t.Helper()
		n.write(0, "a")
		f.must(n.log.Checkpoint(f.ctx()))
		got := f.Int(`SELECT length(producer_state) / $1 FROM partitions`, snapshotBytes)
		if gotParts := f.Int(`SELECT count(*) FROM producer_archives`); got != inSnapshot || gotParts != parts {
			t.Fatalf("the snapshot has %d producers and the archive %d parts, want %d and %d",
				got, gotParts, inSnapshot, parts)
		}
	}
	n.writeOnce(0, 0, count)
	expectStored(0, 1)
	f.olderBroker()
	expectStored(count, 0)
	f.Exec(`UPDATE sessions SET fenced = true, lease_expires = now() - interval '1 hour' WHERE place = 'older'`)
	expectStored(0, 1)
	n.replace().expectRetry(0, batchOf(7, 0), 7)
}

func TestAnArchiveThatAnOlderBrokerPassedOverIsDropped(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	n.writeOnce(0, 0, 100)
	f.must(n.log.Checkpoint(f.ctx()))
	// Its checkpoint moves tiered_end alone, and producers may have gone on meanwhile.
	f.Exec(`UPDATE partitions SET archive_as_of = tiered_end - 1`)
	n = n.replace()
	n.store(0, batchOf(7, 40))
	f.must(n.log.Checkpoint(f.ctx()))
	n = n.replace()
	n.expectRetry(0, batchOf(7, 40), 100)
	n.store(0, batchOf(8, 40))
}

func TestANewerProducerArchiveStopsThePartition(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	n.writeOnce(0, 0, 100)
	f.must(n.log.Checkpoint(f.ctx()))
	f.Exec(`UPDATE producer_archives SET data = set_byte(data, 0, 99)`)
	n = n.replace()
	if _, err := n.tryPartition(0); err == nil {
		t.Fatal("the partition is served")
	}
	brokertest.Eventually(t, "the version is named", func() bool { return n.logged.Has("format version 99") })
}

func TestLargeProducerStateIsStoredInSeveralCommits(t *testing.T) {
	// Two partitions' snapshots pass 16 MiB together.
	const partitions, count = 3, 55_000
	f := newFixture(t)
	n := f.lead(partitions)
	f.olderBroker()
	for index := range int32(partitions) {
		n.writeOnce(index, 0, count)
	}
	f.must(n.log.Checkpoint(f.ctx()))
	commits := f.Int(`SELECT count(DISTINCT xmin::text) FROM segments`)
	if tiered := f.Int(`SELECT min(tiered_end) FROM partitions`); commits != 2 || tiered != count {
		t.Errorf("the checkpoint took %d commits and reached offset %d, want 2 and %d", commits, tiered, count)
	}
}
