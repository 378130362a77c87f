package journal_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
)

// connect opens a connection beside the session's own.
func (f *fixture) connect() *pgx.Conn {
	conn := must.Get(pgx.Connect(f.ctx, f.url))(f.t)
	f.t.Cleanup(func() { _ = conn.Close(cancelled()) })
	return conn
}

func (f *fixture) exec(sql string) { must.Get(f.connect().Exec(f.ctx, sql))(f.t) }

func TestBatchesThatArriveDuringACommitShareTheNext(t *testing.T) {
	f := start(t, 1<<20)
	held := f.postgres.HoldStatement(commitStatement)
	first := f.add(1, light)
	f.Wake()
	held.Await()
	f.add(1, light)
	f.add(2, light)
	last := f.add(1, light)
	if first.Wait(cancelled()) == nil {
		t.Fatal("a flush was done before Postgres had it")
	}
	f.expectCommitted()
	held.Release()
	f.commit(last)
	f.expectCommitted("1:0-1", "1:1-3", "2:0-1")
	f.expectRoutes("inline", "inline")
}

func TestWhatPilesUpWhilePostgresStallsIsCommittedInSeveralRows(t *testing.T) {
	f := start(t, 1<<30)
	held := f.postgres.HoldStatement(commitStatement)
	f.add(1, light)
	f.Wake()
	held.Await()
	for range 2 {
		f.add(1, 4<<20) // On its own, this does not fill an object, and so goes inline.
		must.Succeed(t, f.AwaitUploads(f.ctx))
	}
	last := f.add(1, light)
	f.Wake()
	held.Release()
	must.Succeed(t, last.Wait(f.ctx))
	f.expectCommitted("1:0-1", "1:1-3", "1:3-4")
}

func TestACommitUpdatesNoRow(t *testing.T) {
	f := start(t, inlineRate)
	conn := f.connect()
	versions := func() (versions string) {
		must.Succeed(t, conn.QueryRow(f.ctx, `
SELECT concat(s.xmin, s.ctid, w.xmin, w.ctid) FROM sessions s JOIN journal_writers w ON w.session = s.id`).
			Scan(&versions))
		return versions
	}
	before := versions()
	f.commit(f.add(1, light))
	f.commit(f.add(1, heavy))
	must.Equal(t, "the versions of the session's rows", before, versions())
}

func TestRaceReplyToACommitIsLost(t *testing.T) {
	for route, rate := range map[string]int64{"inline": 1 << 20, "uploaded": 0} {
		t.Run(route, func(t *testing.T) {
			f := start(t, rate)
			reply := f.postgres.HoldReply(commitStatement)
			receipt := f.add(1, light)
			f.Wake()
			reply.Await()
			// The row of a deleted topic is needed only as the proof of its commit.
			f.exec(`UPDATE topics SET deleted_at = now()`)
			must.Succeed(t, f.db.Journal.Trim(f.ctx))
			f.expectRoutes(route)
			reply.Lose()
			f.commit(receipt)
			f.commit(f.add(1, light))
			f.expectCommitted("1:0-1", "1:1-2")
			f.expectRoutes(route, route)
		})
	}
}

func TestCommitsGoOnAfterTheirRowsAreTrimmed(t *testing.T) {
	f := start(t, inlineRate)
	f.commit(f.add(1, light))
	f.exec(`UPDATE partitions SET tiered_end = 1 WHERE id = 1`)
	must.Succeed(t, f.db.Journal.Trim(f.ctx))
	must.Get(f.session.Renew(f.ctx, 0))(t)
	f.commit(f.add(1, light))

	// The fence keeps the number of the last commit, since another broker may trim its row.
	must.Succeed(t, f.session.End(f.ctx))
	f.exec(`DELETE FROM journal`)
	must.Succeed(t, f.db.Identity.RequireProgress(f.ctx, f.session.Progress()))
}

func TestRacePostgresHasLostTheLastCommit(t *testing.T) {
	f := start(t, inlineRate)
	f.commit(f.add(1, light))
	f.exec(`DELETE FROM journal`)
	receipt := f.add(1, light)
	f.Wake()
	if err := receipt.Wait(f.ctx); !errors.Is(err, journal.ErrEnded) {
		t.Errorf("the commit after a lost one ended with %v", err)
	}
	if err := f.db.Identity.RequireProgress(f.ctx, f.session.Progress()); !errors.Is(err, model.ErrLostCommits) {
		t.Errorf("the loss was found as %v", err)
	}
}

func TestRaceCommitArrivesWhileTheFenceIsUncommitted(t *testing.T) {
	f := start(t, inlineRate)
	fence := must.Get(f.connect().Begin(f.ctx))(t)
	must.Get(fence.Exec(f.ctx, `UPDATE sessions SET fenced = true`))(t)
	receipt := f.add(1, light)
	f.Wake()
	f.awaitLockWait()
	must.Succeed(t, fence.Commit(f.ctx))
	if err := receipt.Wait(f.ctx); !errors.Is(err, journal.ErrEnded) {
		t.Errorf("the commit ended with %v", err)
	}
	f.expectRoutes()
}

func (f *fixture) awaitLockWait() {
	conn := f.connect()
	must.Eventually(f.t, "a statement waits for a lock", func() (waits bool) {
		must.Succeed(f.t, conn.QueryRow(f.ctx, `
SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')`).
			Scan(&waits))
		return waits
	})
}

func TestAFencedSessionCommitsNothingMore(t *testing.T) {
	f := start(t, inlineRate)
	begun, _ := f.holdNextPut()
	uploading := f.addFrom(journal.Request{Sender: &journal.Sender{}}, 1, heavy)
	<-begun
	must.Succeed(t, f.session.End(f.ctx))
	immediate := f.add(2, light)
	f.Wake()
	if err := f.result(); !errors.Is(err, model.ErrFenced) {
		t.Fatalf("Run returned %v", err)
	}
	entry := must.Get(f.Reserve(f.ctx, make([]byte, 100), journal.Small))(t)
	_, lateErr := f.Receive(entry, 2, journal.Request{Sender: &f.client}, f.sequencer(2))
	for name, err := range map[string]error{
		"uploading": uploading.Wait(f.ctx), "immediate": immediate.Wait(f.ctx), "late": lateErr,
	} {
		if !errors.Is(err, journal.ErrEnded) {
			t.Errorf("the %s batch ended with %v", name, err)
		}
	}
	f.expectCommitted()
	f.expectRoutes()
}
