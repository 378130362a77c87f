package replay

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/base/inflight"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// The first window is small, so that the first records come soon. Each later one is twice as large, up to a limit.
	firstWindowBytes = 4 << 20
	maxWindowBytes   = 32 << 20
	windowsInFlight  = 2
	// A step takes at least this much of a window. It takes more if its index had to be read on the way.
	minStepBytes    = 256
	minOwnStepBytes = 64 << 10

	getsPerWindow = 32
	maxGetBytes   = 4 << 20
	// A GET goes on across a gap of this size, which takes hardly any time.
	maxGapBytes = 256 << 10
)

// window is a run of steps that are read together. It spans partitions, so neighbours in a pack can share a GET.
type window []*loadedStep

type loadedStep struct {
	step
	batches []record.Batch
	// buffer holds the batches.
	buffer []byte
}

// windows divides steps into windows.
func windows(steps iter.Seq[step]) iter.Seq[window] {
	return func(yield func(window) bool) {
		var w window
		size, limit := int64(0), int64(firstWindowBytes)
		for s := range steps {
			w = append(w, &loadedStep{step: s})
			if size += s.weight(); size >= limit {
				if !yield(w) {
					return
				}
				w, size, limit = nil, 0, min(2*limit, maxWindowBytes)
			}
		}
		yield(w)
	}
}

func (s step) weight() int64 {
	weight := int64(minStepBytes)
	if len(s.rest) > 0 && !strings.HasPrefix(s.rest[0].ObjectKey, segment.PacksFolder) {
		weight = minOwnStepBytes
	}
	if s.block != nil {
		return max(weight, s.block.Size)
	}
	return weight
}

// load sets the batches or the error of each step that has a block.
func (r *Replay) load(ctx context.Context, w window) (window, error) {
	steps := slices.DeleteFunc(slices.Clone(w), func(s *loadedStep) bool { return s.block == nil })
	slices.SortFunc(steps, func(a, b *loadedStep) int {
		return cmp.Or(cmp.Compare(a.opened.ObjectKey, b.opened.ObjectKey),
			cmp.Compare(a.block.Position, b.block.Position))
	})
	var gets errgroup.Group
	gets.SetLimit(getsPerWindow)
	for len(steps) > 0 {
		neighbours := steps[:sharingGet(steps)]
		steps = steps[len(neighbours):]
		gets.Go(func() error {
			r.get(ctx, neighbours)
			return nil
		})
	}
	return w, gets.Wait()
}

// sharingGet returns how many of the first steps one GET should read.
func sharingGet(steps []*loadedStep) (n int) {
	first := steps[0]
	for n = 1; n < len(steps) && steps[n].opened.ObjectKey == first.opened.ObjectKey; n++ {
		before, next := steps[n-1].block, steps[n].block
		gap := next.Position - before.Position - before.Size
		if gap < 0 || gap > maxGapBytes || next.Position-first.block.Position >= maxGetBytes {
			break
		}
	}
	return n
}

// get reads the blocks of neighbouring steps with one GET, and throws away the bytes between them. Each block is
// checked by itself, so damage in one does not touch the others.
func (r *Replay) get(ctx context.Context, steps []*loadedStep) {
	unwanted := bufpool.Get(maxGapBytes)
	defer bufpool.Put(unwanted)
	var into [][]byte
	start := steps[0].block.Position
	at := start
	for _, s := range steps {
		s.buffer = bufpool.Get(int(s.block.Size))
		into = append(into, unwanted[:s.block.Position-at], s.buffer)
		at = s.block.Position + s.block.Size
	}
	err := r.bucket.ReadPieces(ctx, steps[0].opened.ObjectKey, into, start)
	for _, s := range steps {
		var contents inventory.Contents
		switch {
		case err == nil:
			contents, s.err = s.opened.Verify(ctx, *s.block, s.buffer)
		case errors.Is(err, bucket.ErrShort) && len(steps) > 1:
			// The object has lost its end, and this block may lie before that.
			contents, s.err = s.opened.Read(ctx, *s.block)
		default:
			s.err = err
		}
		s.batches = contents.Batches
	}
}

// loadedSteps reads steps ahead of the caller, and yields them in order. A step's batches last until the next one.
func (r *Replay) loadedSteps(ctx context.Context, steps iter.Seq[step]) iter.Seq[*loadedStep] {
	return func(yield func(*loadedStep) bool) {
		for got := range inflight.Map(ctx, windowsInFlight, windows(steps), r.load) {
			for _, s := range got.Out {
				if !yield(s) {
					return
				}
				bufpool.Put(s.buffer)
			}
		}
	}
}
