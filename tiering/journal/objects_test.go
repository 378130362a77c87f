package journal_test

import (
	"errors"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
)

const ageObjectsSQL = `UPDATE journal_objects SET created_at = now() - interval '1 hour'`

// pointingAt returns a flush of the next leader of partition 2, whose bytes are in an object.
func pointingAt(key string) model.Flush {
	return model.Flush{Ranges: []model.Range{{Partition: 2, End: 1, Summary: []byte{}}}, Objects: []string{key}}
}

func TestRaceOneRowOfASharedObjectIsTrimmed(t *testing.T) {
	f := start(t, 0)
	f.commit(f.add(1, light))
	key := f.rows()[0].Objects[0]
	other, _ := f.openSession(f.url)
	must.Get(other.Journal.Commit(f.ctx, 1, pointingAt(key)))(t)

	f.exec(`UPDATE partitions SET tiered_end = 1 WHERE id = 1;` + ageObjectsSQL)
	must.Succeed(t, f.db.Journal.Trim(f.ctx))
	must.Equal(t, "the garbage while a row is left", 0, len(f.garbage()))
	f.exec(`UPDATE partitions SET tiered_end = 1`)
	must.Succeed(t, other.Journal.Trim(f.ctx))
	must.Equal(t, "the garbage after the last row", []string{key}, f.garbage())
}

func TestRaceCollectorRunsBeforeAPointerCommits(t *testing.T) {
	f := start(t, 0)
	held := f.postgres.HoldStatement(commitStatement)
	receipt := f.add(1, light)
	f.Wake()
	held.Await()
	must.Equal(t, "the garbage", 0, len(f.garbage()))
	held.Release()
	f.commit(receipt)
}

func TestRaceCollectorTakesAnOldObjectBeforeItsPointerCommits(t *testing.T) {
	f := start(t, 0)
	commit := f.postgres.HoldStatement(commitStatement)
	receipt := f.add(1, light)
	f.Wake()
	commit.Await()
	f.exec(ageObjectsSQL)
	retire := f.postgres.HoldReply("DELETE FROM journal_objects")
	collected := make(chan error, 1)
	go func() { collected <- f.db.Journal.CollectObjects(f.ctx, 0) }()
	retire.Await()

	commit.Release()
	f.awaitLockWait()
	retire.Release()
	must.Succeed(t, <-collected)
	if err := receipt.Wait(f.ctx); !errors.Is(err, journal.ErrEnded) {
		t.Errorf("a commit that points at a collected object ended with %v", err)
	}
	f.expectRoutes()
}

func TestRacePointerToAnOldObjectIsCommittingWhenTheCollectorRuns(t *testing.T) {
	f := start(t, 0)
	// This lock stops the commit after it has taken its own.
	f.exec(`INSERT INTO transaction_partitions (partition_id, producer_id, serial) VALUES (2, 7, 1)`)
	blocker := must.Get(f.connect().Begin(f.ctx))(t)
	must.Get(blocker.Exec(f.ctx, `SELECT FROM transaction_partitions FOR UPDATE`))(t)
	must.Succeed(t, f.db.Journal.RegisterObject(f.ctx, "key", 0, 1))
	f.exec(ageObjectsSQL)
	flush := pointingAt("key")
	flush.Clears = []model.TransactionPartition{{Partition: 2, ProducerID: 7, Serial: 1}}
	committed := make(chan error, 1)
	go func() { _, err := f.db.Journal.Commit(f.ctx, 1, flush); committed <- err }()
	f.awaitLockWait()

	must.Equal(t, "the garbage during the commit", 0, len(f.garbage()))
	must.Succeed(t, blocker.Rollback(f.ctx))
	must.Succeed(t, <-committed)
	must.Equal(t, "the garbage after it", 0, len(f.garbage()))
}

func TestAnObjectOfADeadBrokerGoesWhenItIsOld(t *testing.T) {
	f := start(t, 0)
	dead, session := f.openSession(f.url)
	must.Succeed(t, dead.Journal.RegisterObject(f.ctx, "key", 0, 1))
	must.Succeed(t, session.End(f.ctx))
	must.Equal(t, "the garbage at first", 0, len(f.garbage()))
	f.exec(ageObjectsSQL)
	must.Equal(t, "the garbage later", []string{"key"}, f.garbage())
}
