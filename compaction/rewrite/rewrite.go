// Package rewrite replaces runs of adjoining segments by one each. Merging, repacking and key compaction all work
// through it. Start with Batch.Replace: it reads the inputs (scan.go) through a copy of their packs (packcopy.go), and
// adds the new segment to an object (output.go), which is uploaded and swapped in when it is full.
package rewrite

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/segment"
)

// maxInputsPerPack bounds the rows that one transaction swaps.
const maxInputsPerPack = 50_000

var (
	// ErrReplaced means that another job replaced or dropped one of a rewrite's inputs first.
	ErrReplaced = errors.New("the segments were replaced meanwhile")
	// ErrOutOfOrder means that an earlier rewrite of the partition has not taken effect, so a later one may not.
	ErrOutOfOrder = errors.New("an earlier rewrite of the partition was lost")
)

// EndsSession reports whether err means that the broker may no longer write, so that the jobs must stop.
func EndsSession(err error) bool {
	return errors.Is(err, model.ErrFenced) || errors.Is(err, binding.ErrMismatch)
}

// Rewriter rewrites segments for one session.
type Rewriter struct {
	segment.Writer
	Compaction metadata.CompactionStore
	Garbage    metadata.GarbageStore
	Limits     plan.Limits
	// Scratch returns an empty file that is deleted when it is closed.
	Scratch func() (*os.File, error)
	// CheckBinding fails if the bucket no longer belongs to this database.
	CheckBinding func(context.Context) error
	Throttle     Throttle
}

// Batch is rewrites that share their GETs and PUTs. Its owner tells Inputs what it will read, rewrites one partition
// after another in the order of plan.SortForPacking, and calls Flush and then Close.
type Batch struct {
	*Rewriter
	Inputs *PackCopy

	// packs are the outputs that are being filled, all of one kind.
	packs map[plan.Place]*output
	kind  plan.PackKind
	lost  map[int64]bool
}

// NewBatch returns an empty batch.
func (r *Rewriter) NewBatch() *Batch {
	inputs := NewPackCopy(r.Bucket, r.Scratch)
	return &Batch{Rewriter: r, Inputs: inputs, packs: map[plan.Place]*output{}, lost: map[int64]bool{}}
}

// Filter returns what stays of a batch: all of it, a batch with fewer records, or nil.
type Filter func(record.Batch) (record.Batch, error)

// Replace rewrites adjoining segments as one, without the records below the log start. Unless the new segment gets an
// object of its own, it takes effect only when its pack is flushed.
//
// If keep is set, the records go through it, and the segments stay as they are if it removes nothing. Such rewrites of
// a partition reach the bucket and take effect in the order of the calls.
func (b *Batch) Replace(ctx context.Context, state model.CompactionState, rows []plan.Segment, keep Filter) error {
	place := plan.PlaceOf(state, rows, b.Limits)
	if keep != nil && place == plan.InTinyPack {
		place = plan.InPack // Two packs would not keep the order.
	}
	if err := b.makeRoom(ctx, state, rows, place); err != nil {
		return err
	}
	if keep != nil && b.lost[state.Partition] {
		return ErrOutOfOrder
	}
	if place != plan.InOwnObject {
		if b.packs[place] == nil {
			b.packs[place] = b.newOutput()
		}
		return b.packs[place].add(ctx, b.Inputs, state.LogStart, rows, keep)
	}
	own := b.newOutput()
	defer own.data.Close()
	if err := own.add(ctx, b.Inputs, state.LogStart, rows, keep); err != nil {
		return err
	}
	lost, err := own.store(ctx)
	if err == nil && len(lost) > 0 {
		return ErrReplaced
	}
	return err
}

// makeRoom flushes the packs that must go before a new segment.
func (b *Batch) makeRoom(
	ctx context.Context, state model.CompactionState, rows []plan.Segment, place plan.Place,
) error {
	if kind := plan.KindOf(state); kind != b.kind {
		b.kind = kind
		return b.Flush(ctx)
	}
	if place == plan.InOwnObject {
		if pack := b.packs[plan.InPack]; pack != nil && pack.filtered == state.Partition {
			return b.flush(ctx, plan.InPack)
		}
		return nil
	}
	pack := b.packs[place]
	if pack != nil &&
		(pack.data.End().Size+plan.BytesOf(rows) > b.kind.Bytes(b.Limits) || pack.inputs+len(rows) > maxInputsPerPack) {
		return b.flush(ctx, place)
	}
	return nil
}

// Flush uploads the packs that are being filled, and swaps their segments in.
func (b *Batch) Flush(ctx context.Context) error {
	return errors.Join(b.flush(ctx, plan.InTinyPack), b.flush(ctx, plan.InPack))
}

func (b *Batch) flush(ctx context.Context, place plan.Place) error {
	pack := b.packs[place]
	if pack == nil {
		return nil
	}
	delete(b.packs, place)
	defer pack.data.Close()
	lost, err := pack.store(ctx)
	for _, swap := range pack.swaps {
		partition := swap.Inputs[0].Partition
		if _, found := slices.BinarySearch(lost, partition); found || err != nil {
			b.lost[partition] = true
		}
	}
	return err
}

// Lost reports whether one of the partition's rewrites was in a flushed pack, and may not have taken effect.
func (b *Batch) Lost(partition int64) bool { return b.lost[partition] }

// Close frees the batch's files, and drops what has not been flushed.
func (b *Batch) Close() {
	b.Inputs.Close()
	for _, pack := range b.packs {
		pack.data.Close()
	}
}
