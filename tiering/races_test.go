package tiering_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/producers"
)

// Statements at which a test stops a node.
const (
	journalCommit       = "INSERT INTO journal ("
	takeoverJournalRead = "FROM journal WHERE id >="
)

func TestRaceLateCheckpointDuringTakeover(t *testing.T) {
	f := newFixture(t)
	old, next := f.lead(1), f.start()
	old.write(0, "a", "b")
	upload := holdCalls(indexPutOf(old))
	f.Bucket.After(upload.hook)
	late := inBackground(func() error { return old.log.Checkpoint(t.Context()) })
	<-upload.reached

	old.fence()
	between := next.postgres.HoldStatement(takeoverJournalRead)
	next.claim()
	between.Await()
	upload.release()
	lateErr := late()
	f.must(next.db.Journal.Trim(f.ctx()))
	between.Release()

	next.write(0, "c")
	next.expect(0, "a", "b", "c")
	if !errors.Is(lateErr, model.ErrFenced) {
		t.Errorf("the fenced leader's checkpoint returned %v", lateErr)
	}
}

func TestRaceCheckpointBetweenTheReadsOfATakeover(t *testing.T) {
	f := newFixture(t)
	leader, reader := f.lead(1), f.start()
	leader.write(0, "a", "b")
	id := leader.view().Partitions[0].ID

	between := reader.postgres.HoldStatement(takeoverJournalRead)
	var takeover model.Takeover
	read := inBackground(func() (err error) {
		takeover, err = reader.db.Checkpoints.ReadTakeover(t.Context(), []int64{id}, nil)
		return err
	})
	between.Await()
	f.must(leader.log.Checkpoint(f.ctx()))
	between.Release()
	f.must(read())

	if tiered := takeover.Checkpoints[id].TieredEnd; tiered != 0 || len(takeover.Journal) != 2 {
		t.Errorf("the takeover saw a checkpoint at %d and %d journal rows, want 0 and 2", tiered, len(takeover.Journal))
	}
}

func TestRaceEpochRaisedBeforeTheFence(t *testing.T) {
	f := newFixture(t)
	leader, rival := f.lead(1), f.start()
	if leadership := rival.claim().view().Partitions[0]; leadership.Leader != leader.session.ID() ||
		leadership.Epoch != 0 {
		t.Fatalf("a partition moved from an unfenced leader: %+v", leadership)
	}
	leader.fence()
	if leadership := rival.claim().view().Partitions[0]; leadership.Leader != rival.session.ID() ||
		leadership.Epoch != 1 {
		t.Fatalf("a partition did not move from a fenced leader: %+v", leadership)
	}
}

func TestRaceCommitArrivesAfterTheFence(t *testing.T) {
	onBothRoutes(t, func(f *fixture, route option) {
		old := f.lead(1, route)
		old.write(0, "a")
		delayed := old.postgres.HoldStatement(journalCommit)
		receipt, err := old.send(0, recordtest.Values("zombie"))
		f.must(err)
		delayed.Await()

		old.fence()
		next := f.start(route).claim()
		next.write(0, "b")
		delayed.Release()
		if err := receipt.Wait(f.ctx()); !errors.Is(err, journal.ErrEnded) {
			f.fatalf("a fenced leader's batch ended with %v", err)
		}
		next.replace().expect(0, "a", "b")
	})
}

func TestRaceReleaseBeforeTheLoadEnds(t *testing.T) {
	f := newFixture(t)
	first := f.lead(1)
	first.write(0, "a", "b", "c")
	first.crash()

	second, third := f.start(), f.start()
	loading := second.postgres.HoldStatement(takeoverJournalRead)
	second.claim()
	loading.Await()
	f.Exec(`SELECT nextval('journal_ids')`) // Any other partition's commit does this.
	second.handOver(f.ctx(), 0, third)
	loading.Release()
	third.expect(0, "a", "b", "c")
}

func TestRaceReleaseWithACommitInFlight(t *testing.T) {
	f := newFixture(t)
	old, next := f.lead(1), f.start()
	delayed := old.postgres.HoldStatement(journalCommit)
	receipt, err := old.send(0, recordtest.Values("a"))
	f.must(err)
	delayed.Await()
	if err := old.log.Release(cancelled(), []model.Leadership{old.view().Partitions[0].Leadership}); err == nil {
		t.Fatal("the leader let go before its flush had committed")
	}
	delayed.Release()
	old.handOver(f.ctx(), 0, next)
	f.must(receipt.Wait(f.ctx()))
	next.expect(0, "a")
}

func TestRaceLeaderMissesADeletion(t *testing.T) {
	for name, letGo := range map[string]func(leader *node, leadership model.Leadership){
		"released": func(leader *node, leadership model.Leadership) {
			leader.must(leader.log.Release(leader.ctx(), []model.Leadership{leadership}))
			moves := []model.Move{{ID: leadership.ID, Epoch: leadership.Epoch}}
			leader.must(leader.db.Leaders.MovePartitions(leader.ctx(), moves))
		},
		"fenced": func(leader *node, _ model.Leadership) { leader.fence() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			leader, admin := f.lead(1), f.start()
			topic := leader.view()
			layoutRead := leader.postgres.HoldStatement("access_version FROM cluster")
			layoutRead.Await()
			f.must(admin.db.Topics.Delete(f.ctx(), []model.TopicID{topic.ID})[0])
			leader.write(0, "sent to the name")

			reuse := func() error {
				_, err := f.createTopic(admin, topic.Name, 1)
				return err
			}
			if err := reuse(); !errors.Is(err, model.ErrTopicDeleting) {
				t.Fatalf("reusing the name while its leader acknowledges gave %v", err)
			}
			layoutRead.Release()
			letGo(leader, topic.Partitions[0].Leadership)
			f.must(reuse())
		})
	}
}

func TestRaceFrozenBrokerHoldsItsOwnRowLock(t *testing.T) {
	f := newFixture(t)
	frozen, fencer := f.lead(1), f.start()
	frozen.write(0, "a")
	// The checkpoint's transaction has locked the session and the partition by then.
	freeze := frozen.postgres.HoldReply("NOT fenced FOR SHARE")
	checkpoint := inBackground(func() error { return frozen.log.Checkpoint(t.Context()) })
	freeze.Await()

	fenced, err := fencer.session.Fence(f.ctx(), frozen.session.ID(), time.Now().Add(time.Hour))
	if !fenced || err != nil {
		t.Fatalf("Fence = %v, %v", fenced, err)
	}
	fencer.claim().expect(0, "a")
	freeze.Release()
	if err := checkpoint(); !errors.Is(err, model.ErrFenced) {
		t.Errorf("the frozen broker's checkpoint returned %v", err)
	}
}

func TestRaceCommitReplyIsLost(t *testing.T) {
	onBothRoutes(t, func(f *fixture, route option) {
		n := f.lead(1, route)
		reply := n.postgres.HoldReply(journalCommit)
		receipt, err := n.send(0, recordtest.Values("a"))
		f.must(err)
		reply.Await()
		reply.Lose()
		f.must(receipt.Wait(f.ctx()))
		n.write(0, "b")

		if rows := f.Int(`SELECT count(*) FROM journal`); rows != 2 {
			f.fatalf("two flushes left %d journal rows", rows)
		}
		f.must(n.collect())
		n.replace().expect(0, "a", "b")
	})
}

func TestRaceCommitReplyIsLostAndTheSessionFenced(t *testing.T) {
	onBothRoutes(t, func(f *fixture, route option) {
		n := f.lead(1, route)
		reply := n.postgres.HoldReply(journalCommit)
		receipt, err := n.send(0, recordtest.Values("a"))
		f.must(err)
		reply.Await()
		n.fence()
		reply.Lose()
		f.must(receipt.Wait(f.ctx()))
		f.must(n.collect())
		n.replace().expect(0, "a")
	})
}

func TestRaceDuplicateOfAnUncommittedBatch(t *testing.T) {
	onBothRoutes(t, func(f *fixture, route option) {
		n := f.lead(1, route)
		n.store(0, sequenced(0, "a"))
		delayed := n.postgres.HoldStatement(journalCommit)
		_, err := n.send(0, sequenced(1, "b"))
		f.must(err)
		delayed.Await()

		duplicate, err := n.send(0, sequenced(1, "b"))
		f.must(err)
		f.must(n.log.AwaitUploads(f.ctx()))
		if duplicate.Wait(cancelled()) == nil {
			f.fatalf("a duplicate was acknowledged before its original had committed")
		}
		n.expect(0, "a")
		delayed.Release()
		f.must(duplicate.Wait(f.ctx()))
		if duplicate.BaseOffset != 1 {
			f.fatalf("the duplicate has offset %d, and its original 1", duplicate.BaseOffset)
		}
		n.expect(0, "a", "b")
	})
}

func TestRaceFirstBatchRefusedDuringAMove(t *testing.T) {
	f := newFixture(t)
	old, next := f.lead(1), f.start()
	p := old.partition(0)
	old.handOver(f.ctx(), 0, next)
	_, err := p.Append(f.ctx(), sequenced(0, "first"), old.request(journal.Small), tiering.Unchecked)
	if !errors.Is(err, tiering.ErrNotLeader) {
		t.Fatalf("the old leader answered %v", err)
	}
	if _, err := next.send(0, sequenced(1, "second")); !errors.Is(err, producers.ErrOutOfOrder) {
		t.Fatalf("the second batch, ahead of the first, got %v", err)
	}
	next.store(0, sequenced(0, "first"))
	next.store(0, sequenced(1, "second"))
	next.expect(0, "first", "second")
}

func TestRaceCheckpointLandsAfterRelease(t *testing.T) {
	f := newFixture(t)
	old, next := f.lead(2), f.start()
	old.write(0, "moves")
	old.write(1, "stays")
	oldUpload, nextUpload := holdCalls(indexPutOf(old)), holdCalls(indexPutOf(next))
	f.Bucket.After(oldUpload.hook)
	f.Bucket.Before(nextUpload.hook)
	late := inBackground(func() error { return old.log.Checkpoint(t.Context()) })
	<-oldUpload.reached

	old.handOver(cancelled(), 0, next) // As when the release tires of waiting for its checkpoint.
	next.write(0, "more")
	oldUpload.release()
	f.must(late())
	tieredEnd := func(index int) int64 { return f.Int(`SELECT tiered_end FROM partitions WHERE index = $1`, index) }
	if moved, stayed := tieredEnd(0), tieredEnd(1); moved != 0 || stayed != 1 {
		t.Fatalf("the late checkpoint left tiered ends %d and %d, want 0 and 1", moved, stayed)
	}

	nextUpload.release()
	f.must(next.log.Checkpoint(f.ctx()))
	f.must(next.collect())
	old.crash()
	last := next.replace()
	last.expect(0, "moves", "more")
	last.expect(1, "stays")
}

func TestRaceCheckpointReplyIsLost(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	n.write(0, "a")
	reply := n.postgres.HoldReply("commit")
	checkpoint := inBackground(func() error { return n.log.Checkpoint(t.Context()) })
	reply.Await()
	reply.Lose()
	f.must(checkpoint())
	segments, garbage := f.Int(`SELECT count(*) FROM segments`), f.Int(`SELECT count(*) FROM garbage`)
	if segments != 1 || garbage != 0 {
		t.Errorf("one checkpoint left %d segments and %d keys to delete", segments, garbage)
	}
	n.replace().expect(0, "a")
}

func TestRaceCheckpointThatWasGivenUpHasLanded(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1)
	n.write(0, "a")
	reply := n.postgres.HoldReply("commit")
	ctx, giveUp := context.WithCancel(t.Context())
	checkpoint := inBackground(func() error { return n.log.Checkpoint(ctx) })
	reply.Await()
	giveUp()
	if checkpoint() == nil {
		t.Fatal("a checkpoint succeeded with no reply")
	}
	reply.Lose()

	n.write(0, "b")
	f.must(n.log.Checkpoint(f.ctx()))
	n.write(0, "c")
	f.must(n.log.Checkpoint(f.ctx()))
	f.must(n.collect())
	n.replace().expect(0, "a", "b", "c")
	if tiered := f.Int(`SELECT coalesce(sum(end_offset - base_offset), 0) FROM segments`); tiered != 3 {
		t.Errorf("the segments hold %d offsets, want 3", tiered)
	}
}

func TestRaceCheckpointWithABatchThatNeverCommits(t *testing.T) {
	onBothRoutes(t, func(f *fixture, route option) {
		n := f.lead(1, route)
		n.store(0, sequenced(0, "a"))
		never := n.postgres.HoldStatement(journalCommit)
		_, err := n.send(0, sequenced(1, "b"))
		f.must(err)
		never.Await()
		f.must(n.log.Checkpoint(f.ctx()))

		n = n.replace()
		n.expect(0, "a")
		n.store(0, sequenced(0, "a"))
		n.store(0, sequenced(1, "b"))
		n.expect(0, "a", "b")
	})
}

func TestGapStopsThePartition(t *testing.T) {
	for name, lost := range map[string]int64{"start": 0, "middle": 1, "end": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			first, second, third := f.lead(2), f.start(), f.start()
			first.write(0, "a", "b", "c")
			first.write(1, "whole")
			f.Bucket.Before(func(context.Context, buckettest.Call) error { return errInjected })
			f.Exec(`DELETE FROM journal WHERE id = (SELECT id FROM journal ORDER BY id OFFSET $1 LIMIT 1)`, lost)
			first.handOver(f.ctx(), 0, second)
			first.handOver(f.ctx(), 1, second)

			second.expect(1, "whole")
			expectStopped := func(n *node) {
				if _, err := n.tryPartition(0); !errors.Is(err, tiering.ErrNotLeader) {
					t.Fatalf("a partition with a gap answered %v", err)
				}
				brokertest.Eventually(t, "the gap is logged", func() bool { return n.logged.Has("the log has a gap") })
			}
			expectStopped(second)
			second.handOver(f.ctx(), 0, third)
			expectStopped(third)
		})
	}
}
