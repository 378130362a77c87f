package tiering_test

import (
	"context"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

func TestAPackIsSortedByPartition(t *testing.T) {
	const partitions = 20
	f := newFixture(t)
	n := f.lead(partitions)
	for index := range int32(partitions) {
		n.write(partitions-1-index, "a")
	}
	f.must(n.log.Checkpoint(f.ctx()))
	must.Equal(t, "segments in their places", partitions, f.Int(`
SELECT count(*) FROM segments JOIN partitions p ON p.id = partition_id WHERE position = size * p.index`))
}

func TestAnInterruptedCheckpointKeepsTheObjectsThatHaveLanded(t *testing.T) {
	f := newFixture(t)
	n := f.lead(3)
	large := numbered(5, 1<<20)
	n.write(0, large...)
	n.write(1, "small")
	n.write(2, "small")
	backlog := n.log.State().UncheckpointedBytes
	slow := holdCalls(func(call buckettest.Call) bool {
		return call.Op == buckettest.Put && strings.HasPrefix(call.Key, segment.SegmentsFolder)
	})
	f.Bucket.Before(slow.hook)
	ctx, interrupt := context.WithCancel(f.ctx())
	defer interrupt()
	checkpoint := inBackground(func() error { return n.log.Checkpoint(ctx) })
	<-slow.reached
	brokertest.Eventually(t, "the pack has left the backlog", func() bool {
		return n.log.State().UncheckpointedBytes < backlog
	})
	interrupt()
	if checkpoint() == nil {
		t.Fatal("the checkpoint was not interrupted")
	}
	must.Equal(t, "segments", 2, f.Int(`SELECT count(*) FROM segments`))
	slow.release()
	puts := f.Bucket.Count(buckettest.Put)
	f.must(n.log.Checkpoint(f.ctx()))
	must.Equal(t, "PUTs for the rest", 2, f.Bucket.Count(buckettest.Put)-puts)
	next := n.replace()
	next.expect(0, large...)
	next.expect(2, "small")
}
