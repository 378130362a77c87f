// Package recoverytest writes a topic straight into a bucket, in packs of a chosen shape. A test or a benchmark can
// replay it from there, or restore it into a database and read it through brokers.
package recoverytest

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// TopicName is the name of the topic that Write makes.
const TopicName = "wide"

// Topic is the shape of a topic. Each checkpoint has a segment of each partition, and each batch has one record.
type Topic struct {
	Partitions, Checkpoints int
	// Batches is how many a segment has, and ValueBytes the size of each one's value.
	Batches, ValueBytes int
	// PackSegments is how many segments share an object. With 0, all those of a checkpoint do.
	PackSegments int
}

// End returns the offset at which each partition ends.
func (w Topic) End() int64 { return int64(w.Checkpoints * w.Batches) }

// Timestamp returns that of the record at an offset.
func Timestamp(offset int64) int64 { return 1_000_000 + 10*offset }

// Write puts the topic and its catalog into an empty bucket. It returns the number of data objects, and their size.
func (w Topic) Write(t testing.TB, b bucket.Bucket) (objects int, size int64) {
	t.Helper()
	id := uuid.New()
	c := model.Catalog{ClusterID: uuid.New(), Incarnation: 1}
	c.TieredEnds = map[model.TopicID][]int64{id: make([]int64, w.Partitions)}
	c.Topics = []model.CatalogTopic{{
		ID: id, Name: TopicName, Overrides: map[string]string{"retention.ms": "-1"},
		Partitions: make([]model.CatalogPartition, w.Partitions),
	}}
	encoded := must.Get(catalog.Encode(c))(t)
	must.Succeed(t, b.Put(t.Context(), catalog.Key(1, 1, uuid.New()), bucket.BytesBody(encoded)))

	value := make([]byte, w.ValueBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It cannot fail.
	writer := segment.Writer{Bucket: b, Keys: segment.NewKeys(uuid.New())}
	began := time.Now().UnixMilli() - int64(w.Checkpoints)
	var data []byte
	var indexes []*segment.Index
	for checkpoint := range int64(w.Checkpoints) {
		for partition := range w.Partitions {
			x := segment.NewIndex(segment.Header{
				Topic: id, Partition: int32(partition), Base: checkpoint * int64(w.Batches),
				Position: int64(len(data)), WrittenAt: began + checkpoint,
			})
			for range w.Batches {
				batch := recordtest.Build(recordtest.Spec{}, recordtest.Item{Value: value, Timestamp: Timestamp(x.End)})
				batch.Assign(x.End, 0)
				x.Extend(x.End+1, int64(len(batch)), batch.MaxTimestamp())
				data = append(data, batch...)
			}
			if indexes = append(indexes, x); len(indexes) == w.PackSegments || partition == w.Partitions-1 {
				_, _, err := writer.Write(t.Context(), bucket.BytesBody(data), indexes...)
				must.Succeed(t, err)
				objects, size = objects+1, size+int64(len(data))
				data, indexes = data[:0], nil
			}
		}
	}
	return objects, size
}
