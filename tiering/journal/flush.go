package journal

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/hot"
)

// Run is consecutive committed batches of one partition.
type Run struct {
	// Batches may be used only during the call that receives them. A data batch is only its header in a takeover, and
	// if another broker has uploaded it.
	Batches []record.Batch
	// Extents are pinned, and the receiver unpins them.
	Extents []hot.Extent
	// Gap counts, in a takeover, the offsets before the run that its row says hold nothing.
	Gap int64
	// JournalID is the id of the flush's row, or a lower one if the reply to the commit was lost.
	JournalID int64
}

// Stream is what the writer knows of one partition. The partition makes it, and passes it to each Add.
type Stream struct {
	Partition int64
	// Committed is called with the partition's runs in the order of their offsets, before their flush is done.
	Committed func(Run)
	// Wake, if set, is called once all the partitions of that flush have had their runs. So a reader of several sees
	// the whole flush, and reads its objects together.
	Wake func()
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
	// commitCharge is that of the first inline entry, whose receiver pays for the commit.
	commitCharge *atomic.Int64
	committed    outcome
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
		if total = &f.inline; total.size == 0 {
			f.commitCharge = e.commitCharge
		}
	}
	if total.size == 0 || e.receivedAt.Before(total.since) {
		total.since = e.receivedAt
	}
	total.size += e.Batch.Size()
}

// row returns the journal row of the flush, and the pointers of each run. The caller must return the row's Data to the
// buffer pool.
func (f *Flush) row() (model.Flush, [][]pointer) {
	row := model.Flush{Ranges: make([]model.Range, len(f.runs)), Clears: f.clears}
	if f.inline.size > 0 {
		row.Data = bufpool.Get(int(f.inline.size))[:0]
	}
	pointersOf := make([][]pointer, len(f.runs))
	for i, run := range f.runs {
		r := model.Range{Partition: f.streams[i].Partition, Base: run[0].BaseOffset(), End: run[len(run)-1].EndOffset()}
		r.Base -= f.entries[i][0].Gap
		var pointers []pointer
		// A pointer grows for as long as the next batch lies right behind it, both where it is stored and in the log.
		for j, first, end := 0, 0, int64(0); j < len(run); j++ {
			e, n := f.entries[i][j], len(pointers)
			source, position := placeIn(&row, e)
			if j == 0 || pointers[n-1].source != source || position != end || pointers[n-1].portion != e.elsewhere() ||
				!continues(run[j-1], run[j]) {
				p := pointer{source: source, position: position, object: e.storedIn(), portion: e.elsewhere()}
				pointers, first = append(pointers, p), j
			}
			pointers[len(pointers)-1].batches = run[first : j+1]
			end = position + run[j].Size()
			r.Size += int32(run[j].Size())
		}
		for j := range pointers {
			pointers[j].checksum = record.ChecksumOfCRCs(pointers[j].batches)
		}
		r.Summary = encodeSummary(r.Base, pointers)
		row.Ranges[i], pointersOf[i] = r, pointers
	}
	return row, pointersOf
}

// continues reports whether a reader can work out a batch's offsets and leader epoch from the batch before it.
func continues(before, batch record.Batch) bool {
	return batch.BaseOffset() == before.EndOffset() && batch.LeaderEpoch() == before.LeaderEpoch()
}

// writeHot writes the batches of each run's pointers to local disk, and returns each run's extents. No extent spans two
// pointers, so each has one origin. The batches that are only headers go in deferred files, which it returns too.
func writeHot(fetcher *portionFetcher, pointersOf [][]pointer) ([][]hot.Extent, portionFiles) {
	batches := make([][]record.Batch, 0, len(pointersOf))
	for _, pointers := range pointersOf {
		for _, p := range pointers {
			if p.portion == nil {
				batches = append(batches, p.batches)
			}
		}
	}
	var written [][]hot.Extent
	if len(batches) > 0 {
		written = fetcher.hot.Write(batches)
	}
	extents, deferred := make([][]hot.Extent, len(pointersOf)), portionFiles{}
	for i, pointers := range pointersOf {
		for _, p := range pointers {
			var own []hot.Extent
			if p.portion == nil {
				own, written = written[0], written[1:]
			} else {
				own = fetcher.add(deferred, p)
			}
			hot.SetOrigin(own, p.origin())
			extents[i] = append(extents[i], own...)
		}
	}
	return extents, deferred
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
