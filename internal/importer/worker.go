package importer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/client"
)

// smallestFetch is how far timeouts can shrink a worker's fetches.
const smallestFetch = 256 << 10

// links are one goroutine's own connections to both clusters.
type links struct{ source, here *client.Link }

func (im *Importer) newLinks() (l links, err error) {
	if l.source, err = im.source.NewLink(); err != nil {
		return l, err
	}
	if l.here, err = im.here.NewLink(); err != nil {
		l.source.Close()
	}
	return l, err
}

func (l links) close() {
	l.source.Close()
	l.here.Close()
}

// task is one partition of a job. Its worker owns it, and its copy of the cursor.
type task struct {
	cursor
	partition *partition
	// chunk is what is to be appended, or nil.
	chunk  *chunk
	stored int64
	// passedOver says that the partitions before it have filled the fetch.
	passedOver bool
	err        error
}

// worker does one job at a time: a fetch, and the appends of what that has brought.
type worker struct {
	copier *copier
	links  links
	// fetchBytes shrinks after a failed job, so that a slow network or bucket does not make every one time out.
	fetchBytes int
}

func (w *worker) run(ctx context.Context) {
	for ctx.Err() == nil {
		changed := w.copier.work.Next()
		if j := w.copier.claim(); j != nil {
			w.do(ctx, j)
			w.copier.rest()
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (w *worker) do(ctx context.Context, j *job) {
	c := w.copier
	fetch := client.Fetch{Layout: j.sourceLayout, MaxBytes: min(j.fetchBytes, w.fetchBytes)}
	largest := 0
	for _, t := range j.tasks {
		fetch.From = append(fetch.From, client.FetchFrom{TopicPartition: t.TopicPartition, Offset: t.nextOffset()})
		fetch.Wait = fetch.Wait || t.nextOffset() < t.source.End
		largest = max(largest, t.topic.config.MaxMessageBytes)
	}
	held := min(int64(fetch.MaxBytes+largest), c.memoryBytes)
	if c.memory.Acquire(ctx, held) != nil {
		return
	}
	defer func() { c.memory.Release(held) }()

	answers := w.links.source.Fetch(ctx, fetch)
	size := 0
	for _, answer := range answers {
		size += len(answer.Data)
	}
	if c.pace(ctx, size) != nil {
		return
	}
	var appending, ended []*task
	for i, t := range j.tasks {
		t.passedOver = size > 0 && len(answers[i].Data) == 0
		if t.err = w.accept(ctx, j, t, answers[i]); t.err == nil && t.chunk != nil {
			appending = append(appending, t)
		} else {
			t.passedOver = size > 0 && t.err == nil // All that it got may have been a part of a batch.
			ended = append(ended, t)
		}
	}
	c.finish(ended)
	if surplus := held - int64(size); surplus > 0 {
		c.memory.Release(surplus)
		held -= surplus
	}
	w.append(ctx, j, appending)
	c.finish(appending)

	unanswered := answers[0].Err != nil && !answers[0].Answered
	if unanswered || slices.ContainsFunc(appending, func(t *task) bool { return client.Transient(t.err) }) {
		w.fetchBytes = max(fetch.MaxBytes/2, smallestFetch)
	} else {
		w.fetchBytes = min(w.fetchBytes+w.fetchBytes/4, largestFetch)
	}
}

// accept turns a partition's answer into the task's chunk. If the copy cannot go on, it records why.
func (w *worker) accept(ctx context.Context, j *job, t *task, answer client.Fetched) (err error) {
	switch epoch := j.sourceLayout.Leader(t.TopicPartition).Epoch; {
	case errors.Is(answer.Err, client.ErrOutOfRange):
		err = w.explainOutOfRange(ctx, j, t)
	case answer.Err != nil:
		err = atSource(answer.Err)
	case !answer.Answered:
		return errLater
	default:
		t.chunk, err = t.take(answer, len(j.tasks) == 1, t.passedOver)
		if t.chunk != nil && t.chunk.last == nil && t.chunk.End > t.nextOffset() {
			err = atSource(mayEndInGap(ctx, w.links.source))
		}
		// Without topic ids, only its records tell a topic from one that has been created again since the last fetch.
		if err == nil && (!t.checkedUnder(epoch) || !answer.ByID && t.chunk != nil) {
			err = w.checkLastBatch(ctx, j, t)
		}
		if err == nil && !t.checked && t.mayMissTombstones(t.chunk, time.Now()) {
			w.copier.noteOnce("Warning: the copy of " + t.Topic + " goes on from records older than its " +
				"delete.retention.ms. If it has rested that long, it may miss tombstones; 'varve import verify' tells.")
		}
		if err == nil {
			t.checked, t.checkedEpoch = true, epoch
		}
	}
	if err != nil && !errors.Is(err, errLater) {
		t.checked = false
	}
	if reason, stops := errors.AsType[stopError](err); stops {
		return w.stop(ctx, t, reason)
	}
	return err
}

// stop has the brokers remember why a partition cannot go on. It returns the reason, or the failure to record it.
func (w *worker) stop(ctx context.Context, t *task, reason stopError) error {
	stop := importapi.Stop{Partition: t.Partition, Reason: string(reason)}
	if err := w.copier.setStops(ctx, t.Topic, t.topic.id, stop); err != nil {
		return err
	}
	w.copier.noteOnce(stopNote(t.TopicPartition, stop.Reason))
	return reason
}

// append sends the tasks' chunks to their leaders, all at once.
func (w *worker) append(ctx context.Context, j *job, tasks []*task) {
	byLeader := map[int32][]*task{}
	for _, t := range tasks {
		node := j.hereLayout.Leader(t.TopicPartition).Node
		byLeader[node] = append(byLeader[node], t)
	}
	var calls sync.WaitGroup
	for node, tasks := range byLeader {
		calls.Go(func() {
			request := &importapi.AppendRequest{}
			for _, t := range tasks {
				if last := len(request.Topics) - 1; last < 0 || request.Topics[last].TopicID != t.topic.id {
					request.Topics = append(request.Topics, importapi.AppendTopic{TopicID: t.topic.id})
				}
				topic := &request.Topics[len(request.Topics)-1]
				topic.Partitions = append(topic.Partitions, t.chunk.AppendPartition)
			}
			for i, outcome := range w.links.here.Append(ctx, node, request) {
				w.appended(ctx, tasks[i], outcome)
			}
		})
	}
	calls.Wait()
}

func (w *worker) appended(ctx context.Context, t *task, outcome client.Appended) {
	switch {
	case errors.Is(outcome.Err, importapi.ErrWrongEnd):
		t.err = errContended
	case errors.Is(outcome.Err, client.ErrInvalidBatch):
		t.err = w.stop(ctx, t, stopError(outcome.Err.Error()))
	case outcome.Err != nil:
		t.err = atVarve(outcome.Err)
	default:
		if t.chunk.skipped != "" && t.topic.purged() {
			w.copier.noteOnce("Passing over the records of " + t.Topic +
				" that Kafka Streams has processed and deleted before they could be copied.")
		} else if t.chunk.skipped != "" {
			w.copier.notef("Skipped %s of %s, which the source has deleted.", t.chunk.skipped, nameOf(t.TopicPartition))
		}
		t.stored = int64(len(t.chunk.Batches))
		if t.advance(t.chunk); outcome.End > t.here.End {
			t.err = errContended
		}
	}
}
