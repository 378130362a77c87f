package merge

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	packsPlanned = 10_000
	// A repack takes no further pack once it has this many segments.
	repackSegments  = 200_000
	parallelUploads = 8
	// A transaction swaps about this many segments.
	swapInputs = 2000
)

// Repack moves the segments of packs that are due into objects of their own partitions. That frees the packs, with any
// deleted records in them.
func (j *Job) Repack(ctx context.Context) error {
	// One repack may not take all the packs that are due, so this goes on for as long as the packs get fewer.
	for before := packsPlanned + 1; ; {
		packs, err := j.Compaction.LivePacks(ctx, segment.PacksFolder, packsPlanned)
		if err != nil || len(packs) >= before {
			return err
		}
		before = len(packs)
		due := plan.Repacks(packs, j.PackAge)
		if len(due) == 0 {
			return nil
		}
		for _, d := range due {
			claim := "packs of " + d.Writer.String()
			if err := j.Claims.RunClaimed(ctx, claim, 0, func() error { return j.repack(ctx, d.Packs) }); err != nil {
				return err
			}
		}
	}
}

func (j *Job) repack(ctx context.Context, packs []string) error {
	var rows []plan.Segment
	for _, key := range packs {
		inPack, err := j.Compaction.SegmentsInObject(ctx, key)
		if err != nil {
			return err
		}
		if rows = append(rows, inPack...); len(rows) >= repackSegments {
			break
		}
	}
	if len(rows) == 0 {
		return nil
	}
	if err := j.checkBindingIfDue(ctx); err != nil {
		return err
	}
	copies, err := j.copyPacks(ctx, rows)
	if err != nil {
		return err
	}
	defer copies.close()

	slices.SortFunc(rows, func(a, b plan.Segment) int { return cmp.Compare(a.Base, b.Base) })
	byPartition := map[int64][]plan.Segment{}
	for _, row := range rows {
		byPartition[row.Partition] = append(byPartition[row.Partition], row)
	}
	partitionsPerSwap := max(swapInputs*len(byPartition)/len(rows), 1)
	for partitions := range slices.Chunk(slices.Sorted(maps.Keys(byPartition)), partitionsPerSwap) {
		if err := j.unpack(ctx, copies, partitions, byPartition); err != nil {
			return err
		}
	}
	return nil
}

// unpack uploads the partitions' segments side by side, and swaps them together.
func (j *Job) unpack(ctx context.Context, from segment.Source, ids []int64, rows map[int64][]plan.Segment) error {
	states, err := j.Compaction.PartitionStates(ctx, ids)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var swaps []model.Swap
	g, uploading := errgroup.WithContext(ctx)
	g.SetLimit(parallelUploads)
	for _, state := range states {
		for _, run := range plan.ShapeOf(state, j.Limits).Split(rows[state.Partition]) {
			g.Go(func() error {
				swap, err := j.Upload(uploading, from, run, nil)
				if err != nil {
					return j.skipFailure(uploading, state, err)
				}
				mu.Lock()
				defer mu.Unlock()
				swaps = append(swaps, *swap)
				return nil
			})
		}
	}
	// What was uploaded before a failure is still swapped in.
	err = g.Wait()
	if len(swaps) == 0 {
		return err
	}
	_, swapErr := j.Swap(ctx, swaps)
	return cmp.Or(swapErr, err)
}
