package journal

import (
	"context"
	"slices"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
)

// Run is consecutive committed batches of one partition.
type Run struct {
	// Batches may be used only during the call that receives them. In a takeover, a data batch is only its header.
	Batches []record.Batch
	// Extents are pinned, and the receiver unpins them.
	Extents []hot.Extent
	// JournalID is the id of the flush's row, or a lower one if the reply to the commit was lost.
	JournalID int64
}

// Stream is what the writer knows of one partition. The partition makes it, and passes it to each Add.
type Stream struct {
	Partition int64
	// Committed is called with the partition's runs in the order of their offsets, before their flush is done.
	Committed func(Run)
}

// Flush is the batches, of any partitions, that commit together.
type Flush struct {
	// entries[i] and runs[i] have the batches of streams[i], and position gives i for a stream.
	streams  []*Stream
	entries  [][]Entry
	runs     [][]record.Batch
	position map[*Stream]int
	clears   []model.TransactionPartition

	inline, uploaded routeTotal
	committed        outcome
}

// routeTotal is the bytes of a flush that took one route, and when the first of them arrived.
type routeTotal struct {
	size  int64
	since time.Time
}

func newFlush() *Flush { return &Flush{position: map[*Stream]int{}, committed: newOutcome()} }

// Wait returns nil once the flush has committed and readers can see it. After an error it may or may not commit.
func (f *Flush) Wait(ctx context.Context) error { return f.committed.wait(ctx) }

func (f *Flush) isFull() bool {
	return f.inline.size >= maxFlushInlineBytes || f.inline.size+f.uploaded.size >= maxFlushBytes
}

func (f *Flush) add(s *Stream, e Entry) {
	i, seen := f.position[s]
	if !seen {
		i = len(f.streams)
		f.position[s] = i
		f.streams, f.entries, f.runs = append(f.streams, s), append(f.entries, nil), append(f.runs, nil)
	}
	f.entries[i], f.runs[i] = append(f.entries[i], e), append(f.runs[i], e.Batch)
	if e.Clears != nil {
		f.clears = append(f.clears, *e.Clears)
	}
	total := &f.uploaded
	if e.objectKey() == "" {
		total = &f.inline
	}
	if total.size == 0 || e.receivedAt.Before(total.since) {
		total.since = e.receivedAt
	}
	total.size += int64(len(e.Batch))
}

// row returns the journal row of the flush, and the pointers of each run. The caller must return the row's Data to the
// buffer pool.
func (f *Flush) row() (model.Flush, [][]pointer) {
	row := model.Flush{Ranges: make([]model.Range, len(f.runs)), Clears: f.clears}
	if f.inline.size > 0 {
		row.Data = bufpool.Get(int(f.inline.size))[:0]
	}
	pointersOf := make([][]pointer, len(f.runs))
	// objects has the object of each source.
	objects := []*hot.Object{inlineSource: nil}
	for i, run := range f.runs {
		r := model.Range{Partition: f.streams[i].Partition, Base: run[0].BaseOffset(), End: run[len(run)-1].EndOffset()}
		var pointers []pointer
		// A pointer grows for as long as the next batch lies right behind it.
		for j, first, end := 0, 0, int64(0); j < len(run); j++ {
			source, position := placeIn(&row, f.entries[i][j])
			if j == 0 || pointers[len(pointers)-1].source != source || position != end {
				pointers, first = append(pointers, pointer{source: source, position: position}), j
				if source == len(objects) {
					in := f.entries[i][j].object
					objects = append(objects, &hot.Object{Key: in.key, Size: in.size})
				}
				pointers[len(pointers)-1].object = objects[source]
			}
			pointers[len(pointers)-1].batches = run[first : j+1]
			end = position + int64(len(run[j]))
			r.Size += int32(len(run[j]))
		}
		for j := range pointers {
			pointers[j].checksum = record.ChecksumOfCRCs(pointers[j].batches)
		}
		r.Summary = encodeSummary(r.Base, pointers)
		row.Ranges[i], pointersOf[i] = r, pointers
	}
	return row, pointersOf
}

// writeHot writes the batches of each run's pointers to local disk, and returns each run's extents. No extent spans two
// pointers, so each has one origin.
func writeHot(store *hot.Store, pointersOf [][]pointer) [][]hot.Extent {
	batches := make([][]record.Batch, 0, len(pointersOf))
	for _, pointers := range pointersOf {
		for _, p := range pointers {
			batches = append(batches, p.batches)
		}
	}
	written, extents := store.Write(batches), make([][]hot.Extent, len(pointersOf))
	for i, pointers := range pointersOf {
		for _, p := range pointers {
			hot.SetOrigin(written[0], p.origin())
			extents[i], written = append(extents[i], written[0]...), written[1:]
		}
	}
	return extents
}

// placeIn adds an entry's bytes, or the key of their object, to a row. It returns where a reader will find them.
func placeIn(row *model.Flush, e Entry) (source int, position int64) {
	key := e.objectKey()
	if key == "" {
		row.Data = append(row.Data, e.Batch...)
		return inlineSource, int64(len(row.Data) - len(e.Batch))
	}
	i := slices.Index(row.Objects, key)
	if i < 0 {
		i, row.Objects = len(row.Objects), append(row.Objects, key)
	}
	return i + 1, e.position
}

// finish releases the entries and wakes those who wait. It keeps nothing, because an idle partition keeps its last
// flush for ever.
func (f *Flush) finish(err error) {
	for _, entries := range f.entries {
		for _, e := range entries {
			e.Release()
		}
	}
	f.streams, f.entries, f.runs, f.position, f.clears = nil, nil, nil, nil, nil
	f.committed.set(err)
}
