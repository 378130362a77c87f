package tiering

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/segment"
)

// This file reads what the plans of other leaders refer to. Whatever fails here, the caller asks for another plan.

// PlanRead is the read of one plan. The caller sets the first four fields, and must release the batches.
type PlanRead struct {
	Plan Plan
	// Partition is the partition's id in Postgres.
	Partition int64
	At        Position
	MaxBytes  int64

	// Batches are as those of Partition.Read. There may be none, with no error, if the read was not waited for.
	Batches
	// Next is the offset after the batches. If there are none and it lies above the reader's, key compaction has left
	// nothing below it.
	Next int64
	Err  error
}

// excerpt is what a read takes of one part.
type excerpt struct {
	part     *Part
	read     *PlanRead
	maxBytes int64
	// These are set once the part's object has been read. batches come from bufpool.
	batches []byte
	next    int64
	err     error
}

// objectRead is the excerpts that one fetch takes from one object.
type objectRead struct {
	object   hot.Object
	ranges   []cold.Range
	excerpts []*excerpt
}

// ReadJournal reads the parts of plans, with one GET at most for each object that is not cached. Once enough reports
// true of the bytes that are ready, it waits only stragglerWait for the others, whose GETs go on for the next fetch.
func (l *Log) ReadJournal(
	ctx context.Context, reads []*PlanRead, enough func(ready int64) bool, stragglerWait time.Duration,
) {
	excerpts, objects := make([][]excerpt, len(reads)), map[string]*objectRead{}
	var ready int64
	for i, r := range reads {
		excerpts[i] = r.chooseParts()
		for j := range excerpts[i] {
			e := &excerpts[i][j]
			if e.part.Object == nil {
				continue
			}
			o := objects[e.part.Object.Key]
			if o == nil {
				o = &objectRead{object: *e.part.Object}
				objects[o.object.Key] = o
			}
			o.ranges = append(o.ranges, cold.Range{Start: e.part.Position, End: e.part.Position + e.part.Size})
			o.excerpts = append(o.excerpts, e)
		}
		ready += int64(len(r.Plan.Parts[0].Batches))
	}
	if len(objects) > 0 {
		l.readObjects(ctx, objects, func(more int64) bool { ready += more; return enough(ready) }, stragglerWait)
	}
	for i, r := range reads {
		r.assemble(excerpts[i])
	}
}

// chooseParts returns an excerpt for each part that the read may need. A part that begins below the offset is taken to
// add nothing, since only its batches can tell how much it does.
func (r *PlanRead) chooseParts() []excerpt {
	excerpts, left := make([]excerpt, 0, len(r.Plan.Parts)), r.MaxBytes
	for i := 0; i < len(r.Plan.Parts) && (i == 0 || left > 0); i++ {
		part := &r.Plan.Parts[i]
		excerpts = append(excerpts, excerpt{part: part, read: r, maxBytes: left})
		if left -= int64(len(part.Batches)); part.Object != nil && part.Base >= r.At.Offset {
			left -= part.Size
		}
	}
	return excerpts
}

// readObjects fills in the excerpts. It tells enough of the bytes that become ready at the start of a read.
func (l *Log) readObjects(
	ctx context.Context, objects map[string]*objectRead, enough func(more int64) bool, stragglerWait time.Duration,
) {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan int64, len(objects))
	for _, o := range objects {
		readers.Go(func() { done <- o.read(ctx, l.journalCache) })
	}
	var late <-chan time.Time
	var more int64
	for range len(objects) {
		if late == nil && enough(more) {
			late = time.After(stragglerWait)
		}
		select {
		case more = <-done:
		case <-late:
			return
		}
	}
}

// read returns the bytes of those excerpts with which their reads begin.
func (o *objectRead) read(ctx context.Context, from *cold.Journal) (leading int64) {
	err := from.Consume(ctx, o.object, o.ranges, func(i int, data []byte) (err error) {
		e := o.excerpts[i]
		at, plan := e.read.At, &e.read.Plan
		e.batches, e.next, err = e.part.Excerpt(data, at.Offset, plan.Limit(at.CommittedOnly), e.maxBytes)
		if e.part == &plan.Parts[0] {
			leading += int64(len(e.batches))
		}
		return err
	})
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		for _, e := range o.excerpts {
			if e.batches == nil {
				e.err = err
			}
		}
	}
	return leading
}

// assemble takes the excerpts up to the first that is missing or cut short, since nothing may follow a hole. It reports
// the error of the first alone: the next fetch begins at any other, and meets it then.
func (r *PlanRead) assemble(excerpts []excerpt) {
	r.Bounds, r.Next = r.Plan.Bounds, r.At.Offset
	left, limit, open := int(r.MaxBytes), r.Limit(r.At.CommittedOnly), true
	for i, e := range excerpts {
		data := e.batches
		if e.part.Object == nil && open {
			if e.err = record.VerifyRun(e.part.Batches, 0, r.HighWatermark, false); e.err == nil {
				data = e.part.Batches
			}
		}
		if i == 0 {
			r.Err = e.err
		}
		if open = open && data != nil; !open {
			bufpool.Put(e.batches)
			continue
		}
		batches, next, full := segment.Slice(data, r.Next, limit, left, len(r.Chunks) == 0)
		if len(batches) > 0 {
			r.Chunks, r.Next, left = append(r.Chunks, batches), next, left-len(batches)
		}
		if e.batches != nil {
			r.copies = append(r.copies, e.batches)
		}
		open = !full && (e.part.Object == nil || e.next == e.part.End)
	}
	r.addPlannedAborts()
}

// ReadSegments reads a plan whose offset is in a segment.
func (l *Log) ReadSegments(ctx context.Context, r *PlanRead) {
	read := l.cold.Read
	if r.At.CommittedOnly && r.Plan.TieredAborts {
		read = l.cold.ReadWithAborts
	}
	r.Bounds, r.Next = r.Plan.Bounds, r.At.Offset
	if r.blocks, r.Err = read(ctx, r.span(), int(r.MaxBytes)); r.Err == nil {
		r.Chunks, r.Next = r.blocks.Chunks, r.blocks.Next
		// If there has been a checkpoint since the plan, Postgres has returned some that the plan has too.
		r.Aborts = slices.DeleteFunc(r.blocks.Aborts, func(a model.Abort) bool {
			return a.MarkerOffset >= r.Plan.TieredEnd
		})
		r.addPlannedAborts()
	}
}

func (r *PlanRead) span() cold.Span {
	end := min(r.Plan.Limit(r.At.CommittedOnly), r.Plan.TieredEnd)
	return cold.Span{Partition: r.Partition, Base: r.At.Offset, End: end}
}

// addPlannedAborts adds those of the plan's aborts that overlap the batches.
func (r *PlanRead) addPlannedAborts() {
	for _, a := range r.Plan.Aborts {
		if a.FirstOffset < r.Next && len(r.Chunks) > 0 {
			r.Aborts = append(r.Aborts, a)
		}
	}
	slices.SortFunc(r.Aborts, func(a, b model.Abort) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
}

// ReadAheadInJournal starts to load what a leader's Lookahead has found.
func (l *Log) ReadAheadInJournal(d cold.Demand) { l.journalCache.ReadAhead(d) }

// SegmentTimeLeft returns how much longer the bucket may leave GETs of segments unanswered, before the reader of a plan
// should ask its leader for the bytes.
func (l *Log) SegmentTimeLeft() time.Duration { return l.getTimeout - l.cold.UnansweredFor() }

// PlanFailed counts and logs why a plan could not be read, unless retention has just removed its records.
func (l *Log) PlanFailed(cause error) {
	if errors.Is(cause, model.ErrRemoved) || errors.Is(cause, cold.ErrNoSegment) {
		return
	}
	l.metrics.Log.PlanFailures.Inc()
	l.planFailures.Do(func() {
		l.logger.Warn("cannot read the bucket for a consumer; asking a leader in another zone for the bytes",
			"error", cause)
	})
}

// CountFetched adds to a topic's metric of bytes that were read for clients, for a partition that another broker leads.
func (l *Log) CountFetched(topic string, bytes int) { l.metrics.Topics.Of(topic).Fetched(bytes) }
