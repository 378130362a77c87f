package replay

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

var (
	// errMoved means that an object has gone since the listing, as it does once compaction has put its records
	// elsewhere.
	errMoved = errors.New("the listing is out of date")
	errGap   = errors.New("no readable segment in the bucket holds them")
)

// step is some offsets of a partition: a piece, and later one of its blocks.
type step struct {
	*partition
	from, to int64
	// rest is the piece and those after it. It is empty in the step that ends the partition.
	rest   []inventory.Piece
	opened *inventory.OpenPiece
	// aborts are those that may cover the piece's records, by producer.
	aborts map[int64][]model.Abort
	// block is nil if there is nothing to read.
	block *segment.Block
	// early means that the block was not read, since all its records are older than From.Time.
	early bool
	err   error
}

// pass reads on from where each partition of the group stands. Indexes and blocks are read ahead of emit, across
// segments and partitions. If an object is missing, pass returns errMoved so that the caller lists the bucket again.
// With goneIsDamage that has been tried enough, and pass notes the offsets as damaged.
func (r *Replay) pass(ctx context.Context, emit func(int32, record.Record) error, goneIsDamage bool) error {
	for loaded := range r.loadedSteps(ctx, r.blocks(ctx)) {
		s, err := loaded.step, loaded.err
		if s.done {
			continue
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !goneIsDamage && (s.next < s.from || errors.Is(err, bucket.ErrNotFound)) {
			return errMoved
		}
		s.fail(s.next, s.from, errGap)
		switch {
		case err == nil:
			// A block was read, so time has passed, and the next missing object is worth another listing.
			goneIsDamage = goneIsDamage && s.block == nil
			s.reachesBack = s.reachesBack || s.seeking && s.early
		case segment.IsDamage(err) || errors.Is(err, errGap):
			s.fail(s.from, s.to, err)
		default:
			return err
		}
		for _, batch := range loaded.batches {
			if err := r.emitBatch(s, batch, emit); err != nil {
				return err
			}
		}
		s.next, s.done = max(s.next, s.to), s.done || len(s.rest) == 0
	}
	return nil
}

func (r *Replay) pieces(yield func(step) bool) {
	for _, p := range r.members() {
		for i, piece := range p.pieces {
			wanted := !p.done && piece.To > p.next && piece.From < p.stop
			if wanted && !yield(step{partition: p, from: piece.From, to: piece.To, rest: p.pieces[i:]}) {
				return
			}
		}
		if !yield(step{partition: p, from: p.stop, to: p.stop}) {
			return
		}
	}
}

func (r *Replay) blocks(ctx context.Context) iter.Seq[step] {
	return func(yield func(step) bool) {
		from := r.options.From.Time
		for got := range inflight.Map(ctx, indexesInFlight, r.pieces, r.open) {
			s := got.Out
			if s.err = got.Err; s.opened == nil || s.err != nil {
				if !yield(s) {
					return
				}
				continue
			}
			for _, block := range s.opened.Blocks() {
				s.from, s.to, s.block = max(block.Base, s.opened.From), min(block.End, s.opened.To), &block
				if s.done || s.to <= s.next || s.from >= s.stop {
					continue
				}
				// An index has no smallest timestamp, so any block may hold a record from before Until.Time.
				if s.early = from != nil && block.MaxTimestamp < from.UnixMilli(); s.early {
					s.block = nil
				}
				if !yield(s) {
					return
				}
			}
		}
	}
}

// open reads the indexes that a step needs. It runs on its own goroutine, so it must not look at the partition's
// progress.
func (r *Replay) open(ctx context.Context, s step) (_ step, err error) {
	if len(s.rest) == 0 {
		return s, nil
	}
	if s.opened, err = s.rest[0].Open(ctx, r.bucket); err == nil && !r.options.Uncommitted {
		s.aborts, err = r.abortsOver(ctx, s)
	}
	return s, err
}

// abortsOver returns the aborts that may cover the records of a step's piece. It follows the transactions that are open
// at the end of the piece through later indexes, until each has ended.
func (r *Replay) abortsOver(ctx context.Context, s step) (map[int64][]model.Abort, error) {
	x, pieces := s.opened.Full, s.rest
	aborts, end := map[int64][]model.Abort{}, min(pieces[0].To, s.stop)
	for {
		for _, a := range x.Aborts {
			if a.FirstOffset < end {
				aborts[a.ProducerID] = append(aborts[a.ProducerID], a)
			}
		}
		if !slices.ContainsFunc(x.Open, func(o segment.OpenTransaction) bool { return o.FirstOffset < end }) {
			return aborts, nil
		}
		for len(pieces) > 0 && pieces[0].To <= x.End {
			pieces = pieces[1:]
		}
		if len(pieces) == 0 || pieces[0].From > x.End {
			return nil, fmt.Errorf("a transaction among them ends at offset %d or later, and %w; "+
				"--uncommitted shows them", x.End, errGap)
		}
		var err error
		if x, err = pieces[0].ReadIndex(ctx, r.bucket); err != nil {
			return nil, fmt.Errorf("cannot tell how a transaction among them ended: %w", err)
		}
	}
}

func (r *Replay) emitBatch(s step, batch record.Batch, emit func(int32, record.Record) error) (err error) {
	base := batch.BaseOffset()
	covers := func(a model.Abort) bool { return a.FirstOffset <= base && base < a.MarkerOffset }
	aborted := batch.IsTransactional() && slices.ContainsFunc(s.aborts[batch.ProducerID()], covers)
	if s.done || batch.EndOffset() <= s.next || batch.IsControl() || aborted {
		return nil
	}
	from, until := r.options.From.Time, r.options.Until.Time
	if unreadable := batch.Each(func(rec record.Record) bool {
		if rec.Offset < s.next {
			return true
		}
		if s.done = rec.Offset >= s.stop; s.done {
			return false
		}
		early := from != nil && rec.Timestamp < from.UnixMilli()
		late := until != nil && rec.Timestamp >= until.UnixMilli()
		if s.seeking = s.seeking && early; s.seeking {
			s.reachesBack = true
		}
		if !early && !late {
			err = emit(s.Partition, rec)
		}
		s.next = rec.Offset + 1
		return err == nil
	}); unreadable != nil {
		s.fail(base, batch.EndOffset(), unreadable)
	}
	return err
}
