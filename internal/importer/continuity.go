package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// This file finds out whether the source's log still goes on from its copy.

const copyAgain = "delete the topic here to copy it again"

func expired(end, sourceStart int64) stopError {
	return stopError(fmt.Sprintf("the source deleted %s before the copy reached them; "+
		"to go on without them, run 'varve import start --resume'", offsets(end, sourceStart)))
}

func truncated(end, sourceEnd int64) stopError {
	return stopError(fmt.Sprintf("the source was truncated or recreated, and has lost %s, which the copy has; %s",
		offsets(sourceEnd, end), copyAgain))
}

func diverged(offset int64) stopError {
	return stopError(fmt.Sprintf("the source was truncated or recreated, and has other records at offset %d "+
		"than the copy; %s", offset, copyAgain))
}

// explainOutOfRange returns why the source does not have the offset that the task has asked for.
func (w *worker) explainOutOfRange(ctx context.Context, j *job, t *task) error {
	at := []model.TopicPartition{t.TopicPartition}
	source, err := w.copier.source.TrySpans(ctx, j.sourceLayout, at)
	if err != nil {
		return atSource(err)
	}
	// Another importer may have copied what this one misses.
	here, err := w.copier.here.TrySpans(ctx, j.hereLayout, at)
	if err != nil {
		return atVarve(err)
	}
	switch t.source = source[t.TopicPartition]; {
	case here[t.TopicPartition].End != t.here.End:
		return errContended
	case t.source.Start > t.here.End && t.mayPassDeleted():
		return nil
	case t.source.Start > t.here.End:
		return expired(t.here.End, t.source.Start)
	case t.source.End < t.here.End:
		return truncated(t.here.End, t.source.End)
	}
	return errMoved
}

// checkLastBatch compares the last batch of the copy with what the source has at that offset. A log that was truncated
// or recreated, and has grown past the copy's end again, shows in no other way. The check follows the fetch that it
// vouches for, so nothing can happen between the two unnoticed.
func (w *worker) checkLastBatch(ctx context.Context, j *job, t *task) error {
	if t.here.Start == t.here.End || t.source.Start >= t.here.End {
		return nil
	}
	offset := t.here.End - 1
	theirs, err := batchAt(ctx, w.links.source, j.sourceLayout, t.TopicPartition, offset)
	if err != nil {
		return atSource(err)
	}
	if err := w.copier.pace(ctx, len(theirs)); err != nil {
		return err
	}
	if t.last != nil && bytes.HasPrefix(theirs, t.last) {
		return nil
	}
	ours, err := batchAt(ctx, w.links.here, j.hereLayout, t.TopicPartition, offset)
	if err != nil {
		return atVarve(err)
	}
	if ours == nil {
		return atVarve(errNoBatch)
	}
	if theirs == nil && ours.Count() > 0 && !t.topic.config.Compact {
		return atSource(errNoBatch)
	}
	if theirs != nil && theirs.BaseOffset() > offset {
		theirs = nil
	}
	if same, err := remainsOf(theirs, ours, t.topic.config.Compact); err != nil || same {
		return err
	}
	return diverged(offset)
}

// mayEndInGap returns an error unless fetches that find nothing below a log's end can mean that nothing is there. A
// Varve's log always ends with a batch, so there they mean that its bucket is slow.
func mayEndInGap(ctx context.Context, link *client.Link) error {
	isVarve, err := link.IsVarve(ctx)
	if isVarve {
		return errNoBatch
	}
	return err
}

// batchAt returns the batch that covers an offset, or the first one after it, or nil if the broker sends none.
func batchAt(
	ctx context.Context, link *client.Link, layout client.Layout, p model.TopicPartition, offset int64,
) (record.Batch, error) {
	from := []client.FetchFrom{{TopicPartition: p, Offset: offset}}
	answer := link.Fetch(ctx, client.Fetch{Layout: layout, From: from, MaxBytes: 1, Wait: true})[0]
	switch {
	case errors.Is(answer.Err, client.ErrOutOfRange):
		return nil, errMoved
	case answer.Err != nil:
		return nil, answer.Err
	case len(answer.Data) == 0 && (answer.Throttled || !answer.Answered):
		return nil, errLater
	}
	batch, _, _ := record.Next(answer.Data) // Whatever is not a whole batch of the present format counts as none.
	return batch, nil
}

// remainsOf reports whether theirs, which may be nil, is the batch ours, or what compaction has left of it.
func remainsOf(theirs, ours record.Batch, compacted bool) (bool, error) {
	if bytes.Equal(theirs, ours) {
		return true, nil
	}
	d, err := compareBatches(theirs, ours)
	return err == nil && d.changed < 0 && len(d.onlyTheirs) == 0 && (compacted || len(d.onlyOurs) == 0), err
}
