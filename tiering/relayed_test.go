package tiering_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

// uploadElsewhere stores a batch for each value in a journal object as another broker would, behind bytes for a third.
// The object is what stored makes of those bytes, or is missing if that is nil.
func (n *node) uploadElsewhere(stored func([]byte) []byte, values ...string) (pointers []journal.Relayed) {
	data := bytes.Repeat([]byte{0xff}, 100)
	object := &hot.Object{Key: segment.NewKeys(uuid.New()).Journal()}
	portion := &journal.Portion{Object: object, Start: int64(len(data))}
	for _, value := range values {
		batch := recordtest.Values(value)
		pointers = append(pointers, journal.Relayed{
			Batch: batch[:record.HeaderSize], Portion: portion, Position: int64(len(data)),
			Expires: time.Now().Add(time.Hour),
		})
		data = append(data, batch...)
	}
	portion.End, portion.Object.Size = int64(len(data)), int64(len(data))
	n.must(n.db.Journal.RegisterObject(n.ctx(), portion.Object.Key, 1<<40, portion.End))
	if data = stored(data); data != nil {
		n.must(n.Bucket.Put(n.ctx(), portion.Object.Key, bucket.BytesBody(data)))
	}
	return pointers
}

func (n *node) commitPointer(index int32, pointer journal.Relayed) {
	n.t.Helper()
	placement, err := n.partition(index).AppendRelayed(n.ctx(), pointer, tiering.Unchecked)
	n.must(err)
	n.log.Flush()
	n.must(placement.Flush.Wait(n.ctx()))
}

func TestALeaderReadsAnObjectOnceHoweverManyFlushesPointAtIt(t *testing.T) {
	const partitions = 4
	n := newFixture(t).lead(partitions)
	var values []string
	want := make([][]string, partitions)
	for i := range 5 * partitions {
		values = append(values, fmt.Sprint("value ", i))
		want[i%partitions] = append(want[i%partitions], values[i])
	}
	pointers := n.uploadElsewhere(bytes.Clone, values...)
	// No commit waits for the GET, and no reader has to ask for it.
	begun, released := make(chan struct{}, len(values)), make(chan struct{})
	n.Bucket.Before(func(ctx context.Context, _ buckettest.Call) error {
		begun <- struct{}{}
		select {
		case <-released:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	for i, pointer := range pointers {
		if n.commitPointer(int32(i%partitions), pointer); i == len(pointers)/2 {
			must.Eventually(t, "the GET has begun", func() bool { return len(begun) > 0 })
			close(released)
		}
	}
	for i := range want {
		n.expect(int32(i), want[i]...)
	}
	must.Equal(t, "the GETs", 1, n.Bucket.Count(buckettest.Read))
	must.Equal(t, "the hot files", 1, len(must.Get(os.ReadDir(filepath.Join(n.dataDir, "varve-hot")))(t)))
	n.Bucket.Before(nil)

	next := n.replace()
	next.expect(0, want[0]...)
	next.must(next.log.Checkpoint(next.ctx()))
	must.Equal(t, "the backlog", 0, next.log.State().UncheckpointedBytes)
	next.replace().expect(1, want[1]...)
}

func TestRacePointerReachesItsLeaderTooLate(t *testing.T) {
	n := newFixture(t).lead(1)
	pointers := n.uploadElsewhere(bytes.Clone, "expired", "abandoned", "timely")
	pointers[0].Expires = time.Now()
	abandoned, cancel := context.WithCancel(n.ctx())
	cancel()
	for i, ctx := range []context.Context{n.ctx(), abandoned} {
		_, err := n.partition(0).AppendRelayed(ctx, pointers[i], tiering.Unchecked)
		must.Equal(t, "the pointer is dropped", true, errors.Is(err, journal.ErrDropped))
	}
	n.commitPointer(0, pointers[2])
	n.expect(0, "timely")
}

func TestABadObjectOfAnotherBrokerStopsOnlyThePartitionsThatItLacks(t *testing.T) {
	t.Parallel()
	for name, stored := range map[string]func([]byte) []byte{
		"lost":    func([]byte) []byte { return nil },
		"damaged": func(data []byte) []byte { data[len(data)-2] ^= 1; return data },
		"another": func(data []byte) []byte {
			other := recordtest.Values("B")
			return append(data[:len(data)-len(other)], other...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newFixture(t).lead(3)
			n.commitPointer(0, n.uploadElsewhere(bytes.Clone, "good")[0])
			// These two share a flush, and so a deferred file.
			var last journal.Placement
			for i, pointer := range n.uploadElsewhere(stored, "a", "b") {
				last = must.Get(n.partition(int32(1+i)).AppendRelayed(n.ctx(), pointer, tiering.Unchecked))(t)
			}
			n.log.Flush()
			n.must(last.Flush.Wait(n.ctx()))
			n.must(n.log.Checkpoint(n.ctx()))
			must.Equal(t, "the partitions that have been checkpointed", true,
				n.Int(`SELECT count(*) FROM partitions WHERE tiered_end > 0`) >= 1)
			n.expect(0, "good")
			stopped := 2
			if name != "lost" {
				stopped = 1
				must.Eventually(t, "the partitions have been rebuilt", func() bool { return n.log.State().Stopped > 0 })
				n.expect(1, "a")
			}
			must.Eventually(t, "the others have stopped", func() bool { return n.log.State().Stopped == stopped })
		})
	}
}
