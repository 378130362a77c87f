package tiering_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

func TestATakeoverWorksWhileTheBucketIsDown(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1, throughBucket)
	n.must(n.transact(1, 0))
	n.poll(1, false)(n)
	n.must(n.transact(2, 1))
	n.store(0, batchOf(8, 0))
	f.Bucket.Before(func(context.Context, buckettest.Call) error { return errInjected })

	// The new leader knows the offsets, the producers and the open transaction, and serves its own records.
	n = n.replace()
	n.expectRetry(0, batchOf(8, 0), 3)
	n.expectStable(2, 5)
	read := func(offset int64) error {
		batches, err := n.partition(0).Read(f.ctx(), tiering.Position{Offset: offset}, 1<<20)
		batches.Release()
		return err
	}
	f.must(read(4))
	if err := read(0); !errors.Is(err, errInjected) {
		t.Fatalf("reading records that are in the bucket gave %v", err)
	}

	f.Bucket.Before(nil)
	n.expectAborts(0, model.Abort{ProducerID: 7, MarkerOffset: 1})
	f.must(n.log.Checkpoint(f.ctx()))
	n.replace().expectAborts(0, model.Abort{ProducerID: 7, MarkerOffset: 1})
}

func TestMissingJournalObjectStopsOnlyItsPartitionUntilItIsBack(t *testing.T) {
	f := newFixture(t)
	n := f.lead(2, throughBucket)
	n.write(0, "a")
	var key string
	for object, err := range f.Bucket.List(f.ctx(), segment.JournalFolder, "") {
		f.must(err)
		key = object.Key
	}
	n.write(1, "whole")
	data, err := f.Bucket.Get(f.ctx(), key)
	f.must(err)
	f.must(f.Bucket.Delete(f.ctx(), []string{key}))

	n = n.replace()
	brokertest.Eventually(t, "the loss is logged", func() bool { return n.logged.Has("partition is stopped", key) })
	if _, err := n.tryPartition(0); !errors.Is(err, tiering.ErrNotLeader) {
		t.Fatalf("a partition whose journal is damaged answered %v", err)
	}
	brokertest.Eventually(t, "the other partition is checkpointed",
		func() bool { return f.Int(`SELECT tiered_end FROM partitions WHERE index = 1`) == 1 })
	n.expect(1, "whole")
	f.must(f.Bucket.Put(f.ctx(), key, bucket.BytesBody(data)))
	n.expect(0, "a")
}

func TestRaceReleaseWithAnUploadInFlight(t *testing.T) {
	f := newFixture(t)
	old, next := f.lead(2, throughBucket), f.start()
	upload := holdCalls(func(call buckettest.Call) bool { return call.Op == buckettest.Put })
	f.Bucket.Before(upload.hook)
	late, err := old.send(0, recordtest.Values("late"))
	f.must(err)
	<-upload.reached
	old.handOver(cancelled(), 0, next) // As when the release tires of waiting for the upload.
	next.write(0, "new")
	upload.release()
	if err := late.Wait(f.ctx()); !errors.Is(err, tiering.ErrNotLeader) {
		t.Fatalf("a batch that was uploaded after the move ended with %v", err)
	}
	next.expect(0, "new")
}

func TestRaceTransactionEndsWhileItsBatchIsUploading(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1, throughBucket)
	n.must(n.transact(1, 0))
	upload := holdCalls(func(call buckettest.Call) bool { return call.Op == buckettest.Put })
	f.Bucket.Before(upload.hook)
	late := inBackground(func() error { return n.transact(tiering.Unchecked, 1) })
	<-upload.reached
	n.poll(1, false)(n)
	upload.release()
	if err := late(); !errors.Is(err, tiering.ErrNotInTransaction) {
		t.Fatalf("a batch that was uploaded after its marker ended with %v", err)
	}
	n.expectStable(3, 3)
}

func TestSmallRequestsBehindASlowUploadLeaveSpaceForOtherClients(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1, throughBucket, func(s *tiering.Settings) { s.BufferBytes = 1 << 20 })
	upload := holdCalls(func(call buckettest.Call) bool { return call.Op == buckettest.Put })
	f.Bucket.Before(upload.hook)
	defer upload.release()
	// An eighth of the buffer is for small requests. It has space for two of these batches.
	p, batch := n.partition(0), recordtest.Values(strings.Repeat("x", 50<<10))
	other := journal.Request{Sender: &journal.Sender{}, Class: journal.Small}
	for _, from := range append(slices.Repeat([]journal.Request{n.request(journal.Small)}, 4), other) {
		_, err := p.Append(cancelled(), batch, from, tiering.Unchecked) // It fails if it has to wait.
		f.must(err)
	}
}

func TestAShutdownStoresTheUploadsOfClientsThatExpectNoAnswer(t *testing.T) {
	f := newFixture(t)
	n := f.lead(1, throughBucket)
	_, err := n.partition(0).Append(f.ctx(), recordtest.Values("a"), n.request(journal.Large), tiering.Unchecked)
	f.must(err)
	f.must(n.log.Shutdown(f.ctx()))
	n.replace().expect(0, "a")
}
