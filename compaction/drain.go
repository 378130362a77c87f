package compaction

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
	// A drain takes no further pack once it has this many segments.
	drainSegments  = 200_000
	parallelDrains = 8
	// A transaction swaps about this many segments.
	swapInputs = 2000
)

// Drain moves the segments of packs that are due into objects of their own
// partitions. That frees the packs, with any deleted records in them.
func (j *Jobs) Drain(ctx context.Context) error {
	// A writer with a backlog gets further rounds, for as long as it shrinks.
	for before := packsPlanned + 1; ; {
		packs, err := j.session.Compaction.LivePacks(ctx, segment.PacksFolder, packsPlanned)
		if err != nil || len(packs) >= before {
			return err
		}
		before = len(packs)
		due := plan.Drains(packs, j.linger)
		if len(due) == 0 {
			return nil
		}
		for _, d := range due {
			if err := j.claimed(ctx, "packs of "+d.Writer.String(), 0, func() error { return j.drain(ctx, d.Packs) }); err != nil {
				return err
			}
		}
	}
}

func (j *Jobs) drain(ctx context.Context, packs []string) error {
	var rows []plan.Segment
	for _, key := range packs {
		inPack, err := j.session.Compaction.SegmentsInObject(ctx, key)
		if err != nil {
			return err
		}
		if rows = append(rows, inPack...); len(rows) >= drainSegments {
			break
		}
	}
	if len(rows) == 0 {
		return nil
	}
	if err := j.checkBinding(ctx); err != nil {
		return err
	}
	copies, err := j.stage(ctx, rows)
	if err != nil {
		return err
	}
	defer copies.close()

	slices.SortFunc(rows, func(a, b plan.Segment) int {
		return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Base, b.Base))
	})
	byPartition := map[int64][]plan.Segment{}
	for start, end := 0, 1; start < len(rows); end++ {
		if end == len(rows) || rows[end].Partition != rows[start].Partition {
			byPartition[rows[start].Partition], start = rows[start:end], end
		}
	}
	for partitions := range slices.Chunk(slices.Sorted(maps.Keys(byPartition)), max(swapInputs*len(byPartition)/len(rows), 1)) {
		if err := j.unpack(ctx, copies, partitions, byPartition); err != nil {
			return err
		}
	}
	return nil
}

// unpack uploads the partitions' segments side by side, and swaps them together.
func (j *Jobs) unpack(ctx context.Context, from source, partitions []int64, rows map[int64][]plan.Segment) error {
	surveys, err := j.session.Compaction.SurveysOf(ctx, partitions)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	var swaps []model.Swap
	g, uploading := errgroup.WithContext(ctx)
	g.SetLimit(parallelDrains)
	for _, v := range surveys {
		for _, run := range plan.ShapeOf(v, j.limits).Split(rows[v.Partition]) {
			g.Go(func() error {
				d, err := j.compose(uploading, from, run, nil)
				if err != nil {
					return j.excuse(uploading, v, err)
				}
				defer d.data.Close()
				swap, err := j.upload(uploading, d)
				if err == nil {
					mu.Lock()
					defer mu.Unlock()
					swaps = append(swaps, swap)
				}
				return err
			})
		}
	}
	// What was uploaded before a failure is good.
	err = g.Wait()
	if len(swaps) == 0 {
		return err
	}
	_, swapErr := j.swap(ctx, swaps)
	return cmp.Or(swapErr, err)
}
