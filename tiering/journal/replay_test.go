package journal_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
)

// replay returns what a new leader reads from rows: "PARTITION:BASE-END" for each run, or "PARTITION:damaged".
func (f *fixture) replay(rows []model.JournalRow) (read []string) {
	f.t.Helper()
	var partitions []int64
	var runs []journal.Run
	calls := len(f.bucket.Calls())
	journal.NewReplayer(f.db.Journal, f.bucket, f.hot).Replay(f.ctx, rows, func(id int64, run journal.Run, err error) {
		must.Succeed(f.t, err)
		partitions, runs = append(partitions, id), append(runs, run)
	})
	must.Equal(f.t, "calls to the bucket before any byte is wanted", calls, len(f.bucket.Calls()))
	for i, run := range runs {
		err := hot.Load(f.ctx, run.Extents)
		if errors.Is(err, hot.ErrDamaged) {
			read = append(read, fmt.Sprintf("%d:damaged", partitions[i]))
			continue
		}
		must.Succeed(f.t, err)
		first, last := run.Extents[0], run.Extents[len(run.Extents)-1]
		data := make([]byte, run.Batches[0].Size()*int64(len(run.Batches)))
		must.Succeed(f.t, hot.Read(run.Extents, data))
		for j, batch := range slices.Collect(record.Batches(data)) {
			must.Equal(f.t, "a batch's outline", batch.Outline(), run.Batches[j].Outline())
			must.Equal(f.t, "its leader epoch", 3, batch.LeaderEpoch())
		}
		read = append(read, fmt.Sprintf("%d:%d-%d", partitions[i], first.Base, last.End))
	}
	return read
}

func TestReplayGivesBackWhatCommittedAndNamesWhatItCannotRead(t *testing.T) {
	f := start(t, inlineRate)
	f.commit(f.add(1, light))
	f.commit(f.addFrom(journal.Request{Sender: &journal.Sender{}}, 2, heavy))
	f.commit(f.add(1, light))
	f.expectRoutes("inline", "uploaded", "inline")
	rows := f.rows()
	must.Equal(t, "the replay", []string{"1:0-1", "2:0-1", "1:1-2"}, f.replay(rows))

	key := rows[1].Objects[0]
	object := must.Get(f.bucket.Get(f.ctx, key))(t)
	must.Succeed(t, f.bucket.Delete(f.ctx, []string{key}))
	must.Equal(t, "the replay without the object", []string{"1:0-1", "2:damaged", "1:1-2"}, f.replay(rows))
	object[len(object)/2] ^= 1
	must.Succeed(t, f.bucket.Put(f.ctx, key, bucket.BytesBody(object)))
	must.Equal(t, "the replay of a damaged object", []string{"1:0-1", "2:damaged", "1:1-2"}, f.replay(rows))
	rows[2].ID += 100
	must.Equal(t, "the replay of a trimmed row", []string{"1:damaged"}, f.replay(rows[2:]))
}

func TestRaceOtherBatchesOfTheRightLengthAreInTheObject(t *testing.T) {
	f := start(t, 0)
	f.commit(f.add(1, light))
	rows := f.rows()
	other := recordtest.Values("0123456789")
	must.Equal(t, "the length of the other batch", int(rows[0].Ranges[0].Size), len(other))
	must.Succeed(t, f.bucket.Put(f.ctx, rows[0].Objects[0], bucket.BytesBody(other)))
	must.Equal(t, "the replay", []string{"1:damaged"}, f.replay(rows))
}

func TestAFetchDoesNotReadAllTheLargeObjectsOfOneRow(t *testing.T) {
	f := start(t, 0)
	held := f.postgres.HoldStatement(commitStatement)
	f.add(1, light)
	f.Wake()
	held.Await()
	// The next row points at these objects first for partition 1, whose pieces say little of their sizes.
	var last *journal.Receipt
	for range 3 {
		small := must.Get(f.Reserve(f.ctx, recordtest.Values("a"), journal.Small))(t)
		large := must.Get(f.Reserve(f.ctx, recordtest.Values(strings.Repeat("x", 4<<20)), journal.Large))(t)
		must.Get(f.Receive(small, 1, journal.Request{Sender: &f.client}, f.sequencer(1)))(t)
		last = new(must.Get(f.Receive(large, 2, journal.Request{Sender: &f.client}, f.sequencer(2)))(t))
		must.Succeed(t, f.AwaitUploads(f.ctx))
	}
	held.Release()
	f.commit(last)

	var extents []hot.Extent
	journal.NewReplayer(f.db.Journal, f.bucket, f.hot).Replay(f.ctx, f.rows(), func(_ int64, r journal.Run, err error) {
		must.Succeed(t, err)
		extents = r.Extents
	})
	must.Succeed(t, hot.Load(f.ctx, extents))
	// The receiver's timer may have given a small batch an object of its own, which then shares the file.
	if gets := f.bucket.Count(buckettest.Read); gets > 2 {
		t.Errorf("the last batch took %d GETs", gets)
	}
}

func TestAnObjectIsReadOnceAndHasOnePointerForEachPartition(t *testing.T) {
	f := start(t, 0)
	// The receiver does not seal an object before it is woken, but its timer may.
	begun, release := f.holdNextPut()
	first := f.add(1, heavy)
	<-begun
	held := f.postgres.HoldStatement(commitStatement)
	var last *journal.Receipt
	for i := range 8 {
		last = f.add(int64(1+i%2), heavy/8)
	}
	release()
	held.Await()
	must.Succeed(t, f.AwaitUploads(f.ctx))
	held.Release()
	f.commit(first)
	f.commit(last)

	// There may have been more PUTs than this, since slow ones are hedged.
	objects := map[string]bool{}
	for _, row := range f.rows() {
		for _, key := range row.Objects {
			objects[key] = true
		}
	}
	runs := f.replay(f.rows())
	must.Equal(t, "GETs", len(objects), f.bucket.Count(buckettest.Read))
	if len(runs) > 2*len(objects) {
		t.Errorf("%d objects took the pointers %v", len(objects), runs)
	}
}
