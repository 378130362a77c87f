package replay_test

import (
	"strings"
	"testing"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/recovery/recoverytest"
	"github.com/varvelog/varve/internal/recovery/replay"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

var wide = replay.Options{Topic: recoverytest.TopicName}

func written(t *testing.T, topic recoverytest.Topic) (b *buckettest.Faulty, packs int) {
	b = buckettest.Wrap(buckettest.New(t))
	packs, _ = topic.Write(t, b)
	return b, packs
}

func packReads(b *buckettest.Faulty) (reads int) {
	for _, call := range b.Calls() {
		if call.Op == buckettest.Read && strings.HasPrefix(call.Key, segment.PacksFolder) {
			reads++
		}
	}
	return reads
}

// expectAll checks that a run gives every record of the topic, one partition after another. It returns the most pieces
// that were in memory.
func expectAll(t *testing.T, r *replay.Replay, topic recoverytest.Topic) (piecesHeld int) {
	t.Helper()
	seen, progress := int64(0), 0.0
	must.Succeed(t, r.Run(t.Context(), func(partition int32, rec record.Record) error {
		if int64(partition)*topic.End()+rec.Offset != seen || r.Progress() < progress-1e-9 {
			t.Fatalf("record %d is %d/%d, and progress went from %f to %f",
				seen, partition, rec.Offset, progress, r.Progress())
		}
		seen, progress, piecesHeld = seen+1, r.Progress(), max(piecesHeld, r.PiecesHeld())
		return nil
	}))
	must.Equal(t, "records", int64(topic.Partitions)*topic.End(), seen)
	return piecesHeld
}

func TestALightWideTopicTakesOneGetForEachPackAndOneForItsIndex(t *testing.T) {
	topic := recoverytest.Topic{Partitions: 500, Checkpoints: 20, Batches: 1, ValueBytes: 100}
	b, packs := written(t, topic)
	expectAll(t, must.Get(replay.Open(t.Context(), b, wide))(t), topic)
	must.Equal(t, "GETs", 2*packs, packReads(b))
}

func TestOnePartitionNeedsOnlyThePacksThatHoldIt(t *testing.T) {
	topic := recoverytest.Topic{Partitions: 20, Checkpoints: 2, Batches: 1, PackSegments: 2}
	b, _ := written(t, topic)
	r := must.Get(replay.Open(t.Context(), b, replay.Options{Topic: wide.Topic, Partitions: []int{7}}))(t)
	got, err := shelf{t: t}.run(r)
	must.Equal(t, "records", "7/0 7/1", must.Get(got, err)(t))
	must.Equal(t, "GETs", 2*topic.Checkpoints, packReads(b))
}

func TestItStartsOnTheIndexesOfTheFirstPartitions(t *testing.T) {
	topic := recoverytest.Topic{Partitions: 20, Checkpoints: 2, Batches: 1, PackSegments: 2}
	b, packs := written(t, topic)
	options, reached := wide, int32(0)
	options.OnReach = func(reach replay.Reach) {
		if reach.Partition != reached || reach.End != topic.End() {
			t.Errorf("reach %d is %+v", reached, reach)
		}
		reached++
	}
	r := must.Get(replay.OpenWithLimits(t.Context(), b, options, 1, 1000))(t)
	must.Equal(t, "GETs at the start", 2*topic.Checkpoints, packReads(b))
	expectAll(t, r, topic)
	must.Equal(t, "GETs", 2*packs, packReads(b))

	r.Rewind()
	expectAll(t, r, topic)
	must.Equal(t, "partitions reached", 20, reached)
}

func TestItHoldsOnlySomePartitionsSegmentsAtOnce(t *testing.T) {
	const limit = 10
	topic := recoverytest.Topic{Partitions: 20, Checkpoints: 3, Batches: 1}
	b, _ := written(t, topic)
	r := must.Get(replay.OpenWithLimits(t.Context(), b, wide, 100, limit))(t)
	must.Equal(t, "partitions in use", 20, must.Get(r.PartitionsInUse(t.Context()))(t))
	if held := expectAll(t, r, topic); held > limit {
		t.Errorf("%d segments were held at once", held)
	}
}

// Race: a later group's pack is merged and deleted after the listing, and its partitions would seem to be empty.
func TestItListsAgainIfAPackHasGoneBeforeItsIndexIsRead(t *testing.T) {
	topic := recoverytest.Topic{Partitions: 8, Checkpoints: 1, Batches: 1, PackSegments: 2}
	b, _ := written(t, topic)
	r := must.Get(replay.OpenWithLimits(t.Context(), b, wide, 1, 1000))(t)
	for object := range b.List(t.Context(), segment.PacksFolder, "") {
		data := must.Get(b.Get(t.Context(), object.Key))(t)
		moved := strings.Replace(object.Key, segment.PacksFolder, segment.PacksFolder+"0", 1)
		must.Succeed(t, b.Put(t.Context(), moved, bucket.BytesBody(data)))
		if first, _, _ := segment.ParsePackKey(object.Key).Partitions(r.Topic.ID); first >= 4 {
			must.Succeed(t, b.Delete(t.Context(), []string{object.Key}))
		}
	}
	expectAll(t, r, topic)
}

func TestDamageInAPackSparesTheOtherPartitionsOfItsGet(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"a flipped bit": func(data []byte) []byte { data[len(data)-1] ^= 1; return data },
		"a lost end":    func(data []byte) []byte { return data[:len(data)-1] },
	} {
		b, _ := written(t, recoverytest.Topic{Partitions: 3, Checkpoints: 1, Batches: 1})
		r := must.Get(replay.Open(t.Context(), b, wide))(t)
		for object := range b.List(t.Context(), segment.PacksFolder, "") {
			if strings.HasSuffix(object.Key, ".log") {
				data := damage(must.Get(b.Get(t.Context(), object.Key))(t))
				must.Succeed(t, b.Put(t.Context(), object.Key, bucket.BytesBody(data)))
			}
		}
		got, err := shelf{t: t}.run(r)
		if got != "0/0 1/0" || err == nil || !strings.Contains(err.Error(), "partition 2, offsets 0 to 0") {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
