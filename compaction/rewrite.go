package compaction

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
	"github.com/varvelog/varve/tiering/spool"
)

const (
	swapAttempts   = 5
	swapRetry      = 200 * time.Millisecond
	garbageTimeout = 5 * time.Second
	spoolMemory    = 1 << 20
)

// errReplaced means that another job got to a rewrite's inputs first.
var errReplaced = errors.New("the segments were replaced meanwhile")

// filter returns what stays of a batch: all of it, a shorter batch, or nil.
type filter func(record.Batch) (record.Batch, error)

// draft is a rewritten segment that is not in the bucket yet.
type draft struct {
	inputs []plan.Segment
	index  *segment.Index
	data   *spool.Spool
	// thinned says that it lacks records that its inputs hold.
	thinned       bool
	droppedAborts []int64
}

// compose copies adjoining segments into one, through keep if that is set. The
// caller closes the draft's data.
func (j *Jobs) compose(ctx context.Context, from source, rows []plan.Segment, keep filter) (*draft, error) {
	inputs, err := openInputs(ctx, from, rows)
	if err != nil {
		return nil, err
	}
	d := &draft{inputs: rows, data: spool.New(j.config.Scratch, spoolMemory), index: joinIndexes(inputs)}
	droppedMarkers := map[int64]bool{}
	err = j.scan(ctx, from, inputs, 0, func(batch record.Batch) error {
		kept := batch
		if keep != nil {
			var err error
			if kept, err = keep(batch); err != nil {
				return err
			}
		}
		d.thinned = d.thinned || kept == nil || kept.Count() < batch.Count()
		if kept == nil {
			if batch.IsControl() && len(d.index.Aborts) > 0 {
				droppedMarkers[batch.BaseOffset()] = true
			}
			return nil
		}
		d.index.Extend(kept.EndOffset(), int64(len(kept)), kept.MaxTimestamp())
		_, err := d.data.Write(kept)
		return err
	})
	if err != nil {
		d.data.Close()
		return nil, err
	}
	if end := rows[len(rows)-1].End; d.index.End < end {
		d.index.Extend(end, 0, -1)
	}
	if d.thinned {
		d.index.Generation++
	}
	// An abort without its marker would hide the producer's later records.
	d.index.Aborts = slices.DeleteFunc(d.index.Aborts, func(a model.Abort) bool {
		if droppedMarkers[a.MarkerOffset] {
			d.droppedAborts = append(d.droppedAborts, a.MarkerOffset)
		}
		return droppedMarkers[a.MarkerOffset]
	})
	return d, nil
}

// joinIndexes returns an index without blocks that has all else that a restore
// would have learnt from the inputs.
func joinIndexes(inputs []input) *segment.Index {
	x := segment.NewIndex(inputs[0].index.Header)
	x.Position, x.Open = 0, inputs[len(inputs)-1].index.Open
	for _, in := range inputs {
		x.Generation, x.LeaderEpoch = max(x.Generation, in.index.Generation), max(x.LeaderEpoch, in.index.LeaderEpoch)
		x.WrittenAt, x.Aborts = max(x.WrittenAt, in.index.WrittenAt), append(x.Aborts, in.index.Aborts...)
	}
	return x
}

// upload puts a draft in the bucket, and returns the swap that brings it into use.
func (j *Jobs) upload(ctx context.Context, d *draft) (model.Swap, error) {
	body, err := d.data.Body()
	if err != nil {
		return model.Swap{}, err
	}
	key, index := j.config.Keys.Segment(d.index.Header), d.index.AppendTo(nil)
	object := model.Object{Key: key, IndexKey: segment.IndexKey(key), Size: body.Size}
	// The index goes second: whoever finds one can count on its data.
	if err = j.config.Bucket.Put(ctx, key, body); err == nil {
		err = j.config.Bucket.Put(ctx, object.IndexKey, bucket.BytesBody(index))
	}
	if err != nil {
		j.abandon(ctx, object)
		return model.Swap{}, err
	}
	return model.Swap{
		Inputs: d.inputs, Output: d.index.Row(d.inputs[0].Partition, key, 0, len(index)), Object: object, DroppedAborts: d.droppedAborts,
	}, nil
}

// abandon is for an object that no swap has named.
func (j *Jobs) abandon(ctx context.Context, object model.Object) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), garbageTimeout)
	defer cancel()
	// If this fails too, the orphan sweep finds it.
	_ = j.session.Garbage.QueueGarbage(ctx, []string{object.IndexKey, object.Key})
}

// swap repeats the transaction until its outcome is known. If it gives up, the
// objects stay, since an attempt may have committed.
func (j *Jobs) swap(ctx context.Context, swaps []model.Swap) ([]bool, error) {
	for attempt := 1; ; attempt++ {
		won, err := j.session.Compaction.SwapSegments(ctx, swaps)
		if err == nil || errors.Is(err, model.ErrFenced) || attempt == swapAttempts || !wake.Sleep(ctx, swapRetry<<attempt) {
			return won, err
		}
	}
}

// replace rewrites adjoining segments as one. If keep is set and removes
// nothing, they stay as they are.
func (j *Jobs) replace(ctx context.Context, rows []plan.Segment, keep filter) error {
	d, err := j.compose(ctx, j.config.Bucket, rows, keep)
	if err != nil {
		return err
	}
	defer d.data.Close()
	if keep != nil && !d.thinned {
		return nil
	}
	// A retired database may have removed values in favour of records that its
	// restore has lost. Replays and later restores would prefer that segment.
	if d.thinned {
		if err := j.config.CheckBinding(ctx); err != nil {
			return err
		}
	}
	swap, err := j.upload(ctx, d)
	if err != nil {
		return err
	}
	won, err := j.swap(ctx, []model.Swap{swap})
	if err == nil && !won[0] {
		return errReplaced
	}
	return err
}

// excuse returns nil for a failure that concerns one rewrite alone, so that the
// others go on. It sets a damaged object aside, and says so.
func (j *Jobs) excuse(ctx context.Context, v model.Survey, err error) error {
	d, damaged := errors.AsType[*damage](err)
	if !damaged {
		if errors.Is(err, errReplaced) {
			return nil
		}
		return err
	}
	inUse, err := j.session.Compaction.PostponeObject(ctx, d.row.ObjectKey, j.linger)
	if inUse {
		j.config.Logger.Error("cannot rewrite a damaged segment; run `varve check --deep`", "topic", v.Name, "partition", v.Index, "error", d)
	}
	return err
}
