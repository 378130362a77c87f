package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

const (
	// A worker has one fetch in flight, from the source to the acknowledgement here. An acknowledgement waits for an
	// upload, so the rate is the bytes in flight divided by that time.
	workers      = 12
	inFlight     = 112 << 20
	usualFetch   = 8 << 20
	largestFetch = 32 << 20
	// mostPerFetch bounds the partitions that one fetch names.
	mostPerFetch = 500

	// pollEvery is the pause between two looks at the source's ends. Each partition adds pollPerPartition.
	pollEvery        = 200 * time.Millisecond
	pollPerPartition = 100 * time.Microsecond
	surveyEvery      = 5 * time.Second
	// settingsEvery is how often settings, ACLs and quotas are read again.
	settingsEvery = 30 * time.Second
	// retryAfter is the pause of a partition after an error.
	retryAfter = 250 * time.Millisecond
	// yieldFor is how long a partition is left to another importer, each time that it is seen to have copied some.
	yieldFor = time.Second
	// Errors are told once they have gone on for warnAfter, and then once in warnEvery, until calmAfter has none.
	calmAfter = 5 * time.Second
	warnAfter = 3 * time.Second
	warnEvery = 30 * time.Second
)

// Progress is how far a copy has come.
type Progress struct {
	// Bytes counts what this importer has stored.
	Bytes int64
	// Lag is the offsets that are still to come, in the partitions that are not stopped.
	Lag     int64
	Stopped int
}

// copier keeps the partitions of some topics, and hands those that have work to its workers. Its own loop looks at both
// clusters, so that a worker asks only for partitions that have something new.
type copier struct {
	*Importer
	selection Selection
	// once ends the copy when each partition has what the source had at the first look.
	once bool
	// resume lets the partitions that are stopped at the first survey go on.
	resume   bool
	progress func(Progress)

	memory      *semaphore.Weighted
	memoryBytes int64
	work        wake.Broadcast
	idle        wake.Signal

	// Only the loop uses these.
	topics                 map[string]*followed
	promoted               map[string]bool
	problems               []string
	surveyedAt, settingsAt time.Time
	warnedAt               time.Time

	mu                       sync.Mutex
	sourceLayout, hereLayout client.Layout
	partitions               []*partition
	// stale asks for a survey, after an error that a new leader may cure.
	stale        bool
	busyWorkers  int
	turns, bytes int64
	// trouble is the last of a run of errors, which began at troubleSince. Progress ends the run if the copier runs
	// once, and a calm if it follows.
	trouble                 error
	troubleSince, troubleAt time.Time
}

// partition is a cursor, and what the copier needs to schedule it. The copier's lock guards it.
type partition struct {
	cursor
	// listed says that cursor.source is known, and placed that cursor.here is.
	listed, placed bool
	// goal is what the source held when it was first listed. Its start and end follow the source's if those go back.
	goal      client.Span
	busy      bool
	notBefore time.Time
	// turn orders the partitions, so that the one which has waited longest is served first.
	turn int64
	// contended says that another importer has been appending.
	contended bool
	stopped   string
	// failed is the error that has ended the partition's copy, when the copier runs once.
	failed error
}

func (im *Importer) newCopier(selection Selection, once bool, progress func(Progress)) *copier {
	memoryBytes := min(4*int64(im.fetchLimit()), inFlight)
	return &copier{
		Importer: im, selection: selection, once: once, progress: progress,
		memory: semaphore.NewWeighted(memoryBytes), memoryBytes: memoryBytes, idle: wake.NewSignal(),
		topics: map[string]*followed{}, promoted: map[string]bool{},
	}
}

// run copies until ctx ends, or with once until nothing is left to do.
func (c *copier) run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for range workers {
		links, err := c.newLinks()
		if err != nil {
			return err
		}
		running.Go(func() {
			defer links.close()
			(&worker{copier: c, links: links, fetchBytes: largestFetch}).run(ctx)
		})
	}
	for first := true; ; first = false {
		surveyErr := c.surveyIfDue(ctx)
		if surveyErr != nil && (first || c.once) && isFinal(surveyErr) {
			return surveyErr
		}
		for pause := time.After(c.afterPoll(cmp.Or(surveyErr, c.poll(ctx)))); pause != nil; {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if done := c.review(); done && surveyErr == nil {
				return nil
			}
			if err := c.reviewTrouble(); err != nil {
				return err
			}
			select {
			case <-pause:
				pause = nil
			case <-c.idle:
			case <-ctx.Done():
			}
		}
	}
}

// afterPoll takes the error of the loop's last look, if any, and returns the pause before the next.
func (c *copier) afterPoll(err error) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	pause := pollEvery + time.Duration(len(c.partitions))*pollPerPartition
	if err != nil {
		c.noteTrouble(err)
		pause += min(c.troubleAt.Sub(c.troubleSince), time.Second)
	}
	return pause
}

// noteTrouble keeps an error for reviewTrouble, and asks for a survey.
func (c *copier) noteTrouble(err error) {
	if c.troubleAt = time.Now(); c.trouble == nil {
		c.troubleSince = c.troubleAt
	}
	c.trouble, c.stale = err, true
}

func (c *copier) noteProgress() {
	if c.once {
		c.trouble = nil
	}
}

// poll learns what the source holds, and where the copies end that have lost their place.
func (c *copier) poll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	c.mu.Lock()
	var toList, toPlace []model.TopicPartition
	now, partitions, sourceLayout, hereLayout := time.Now(), c.partitions, c.sourceLayout, c.hereLayout
	for _, p := range partitions {
		if !p.placed && !p.busy && now.After(p.notBefore) {
			toPlace = append(toPlace, p.TopicPartition)
		}
		if p.stopped == "" {
			toList = append(toList, p.TopicPartition)
		}
	}
	c.mu.Unlock()

	here, hereErr := c.here.TrySpans(ctx, hereLayout, toPlace)
	source, sourceErr := c.source.TrySpans(ctx, sourceLayout, toList)

	defer c.work.Notify()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range partitions {
		if span, listed := source[p.TopicPartition]; listed {
			if !p.listed {
				p.goal = span
			}
			p.source, p.listed = span, true
			p.goal = client.Span{Start: min(p.goal.Start, span.Start), End: min(p.goal.End, span.End)}
		}
		if span, placed := here[p.TopicPartition]; placed {
			c.place(p, span)
		}
	}
	return cmp.Or(atSource(sourceErr), atVarve(hereErr))
}

// place tells a partition what its copy holds. While another importer is moving it on, it stays with that one, so that
// two importers share the partitions and do not both read them.
func (c *copier) place(p *partition, here client.Span) {
	moved := here.End != p.here.End
	if p.here = here; moved {
		// The new batches may have been read before a truncation that the last check came after.
		p.last, p.checked = nil, false
		c.noteProgress()
	}
	if moved && p.contended && (!c.once || here.End < p.goal.End) {
		p.notBefore = time.Now().Add(yieldFor)
		return
	}
	p.placed, p.contended = true, false
}

// review reports the progress, and whether a copier that runs once is done.
func (c *copier) review() (done bool) {
	c.mu.Lock()
	progress, done := Progress{Bytes: c.bytes}, c.once
	for _, p := range c.partitions {
		done = done && c.settled(p)
		if p.stopped != "" {
			progress.Stopped++
		} else {
			progress.Lag += lag(p.source, p.here.End)
		}
	}
	c.mu.Unlock()
	c.progress(progress)
	return done
}

// reviewTrouble tells the user of errors that last, and returns one if a copier that runs once must give up.
func (c *copier) reviewTrouble() error {
	c.mu.Lock()
	if !c.once && time.Since(c.troubleAt) > calmAfter {
		c.trouble = nil
	}
	trouble, lasted := c.trouble, c.troubleAt.Sub(c.troubleSince)
	c.mu.Unlock()
	switch {
	case trouble == nil:
	case c.once && lasted > c.Timeout:
		return fmt.Errorf("no progress for %v: %w", c.Timeout, trouble)
	case lasted > warnAfter && time.Since(c.warnedAt) > warnEvery:
		c.warnedAt = time.Now()
		c.notef("Still trying: %v.", trouble)
	}
	return nil
}

// settled reports whether nothing more is to be done for a partition.
func (c *copier) settled(p *partition) bool {
	reached := c.once && p.placed && p.listed && p.checked && p.here.End >= p.goal.End && p.here.Start >= p.goal.Start
	return !p.busy && (reached || p.stopped != "" || p.failed != nil)
}

// due reports whether a partition has work that no worker has taken.
func (c *copier) due(p *partition, now time.Time) bool {
	if p.busy || !p.listed || !p.placed || now.Before(p.notBefore) || c.settled(p) {
		return false
	}
	return p.source.End != p.here.End || p.source.Start > p.here.Start ||
		!p.checkedUnder(c.sourceLayout.Leader(p.TopicPartition).Epoch)
}

// job is partitions that have one leader at the source.
type job struct {
	tasks                    []*task
	sourceLayout, hereLayout client.Layout
	fetchBytes               int
}

// claim returns a worker's share of the partitions that are due, or nil if none is.
func (c *copier) claim() *job {
	c.mu.Lock()
	defer c.mu.Unlock()
	var due []*partition
	now := time.Now()
	for _, p := range c.partitions {
		if c.due(p, now) {
			due = append(due, p)
		}
	}
	if len(due) == 0 {
		return nil
	}
	slices.SortStableFunc(due, func(a, b *partition) int { return cmp.Compare(a.turn, b.turn) })
	// With few partitions to work on, each fetch must be larger to keep as much in flight.
	fetchBytes := min(max(workers*usualFetch/(len(due)+c.busyWorkers), usualFetch), c.fetchLimit())
	j := &job{sourceLayout: c.sourceLayout, hereLayout: c.hereLayout, fetchBytes: fetchBytes}
	free := workers - c.busyWorkers
	share := min((len(due)+free-1)/free, mostPerFetch)
	if due[0].emptyFetches > 0 {
		share = 1
	}
	node := c.sourceLayout.Leader(due[0].TopicPartition).Node
	for i, p := range due {
		fits := i == 0 || p.emptyFetches == 0 && c.sourceLayout.Leader(p.TopicPartition).Node == node
		if fits && len(j.tasks) < share {
			p.busy = true
			j.tasks = append(j.tasks, &task{cursor: p.cursor, partition: p})
		}
	}
	c.busyWorkers++
	return j
}

// finish takes back the partitions of tasks that have ended.
func (c *copier) finish(tasks []*task) {
	defer c.work.Notify()
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, t := range tasks {
		p := t.partition
		if t.here != p.here || t.checked && !p.checked && t.err == nil {
			c.noteProgress()
		}
		t.topic = p.topic // A survey may have renewed it.
		p.cursor, p.busy = t.cursor, false
		c.bytes += t.stored
		if !t.passedOver {
			c.turns++
			p.turn = c.turns
		}
		stop, isStop := errors.AsType[stopError](t.err)
		switch {
		case t.err == nil:
		case isStop:
			p.stopped = string(stop)
		case errors.Is(t.err, errContended):
			p.placed, p.contended, p.notBefore = false, true, now.Add(yieldFor)
		case errors.Is(t.err, errLater):
			p.notBefore = now.Add(retryAfter)
		default:
			p.placed, p.notBefore = false, now.Add(retryAfter)
			c.noteTrouble(wrap(nameOf(p.TopicPartition), t.err))
			if c.once && isFinal(t.err) {
				p.failed = t.err
			}
		}
	}
}

// rest ends a worker's job.
func (c *copier) rest() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busyWorkers--; c.busyWorkers == 0 {
		c.idle.Notify()
	}
}

// ends returns where each copy is known to end.
func (c *copier) ends() map[model.TopicPartition]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	ends := make(map[model.TopicPartition]int64, len(c.partitions))
	for _, p := range c.partitions {
		ends[p.TopicPartition] = p.here.End
	}
	return ends
}

// incomplete returns an error that names what a copier which has run once could not copy, or nil.
func (c *copier) incomplete() error {
	reasons := slices.Clone(c.problems)
	for _, p := range c.partitions {
		if p.stopped != "" {
			reasons = append(reasons, fmt.Sprintf("%s is stopped: %s", nameOf(p.TopicPartition), p.stopped))
		} else if p.failed != nil {
			reasons = append(reasons, fmt.Sprintf("%s: %v", nameOf(p.TopicPartition), p.failed))
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("the copy is incomplete: %s", some(reasons, ". "))
}
