// Package compaction runs the background jobs on the bucket. Each job is a package below this one, and New has the
// list of them:
//
//   - retention moves log starts, and drops what lies below them.
//   - merge joins small segments, and repacks objects that hold deleted records. It also starts keys, which is key
//     compaction.
//   - garbage deletes the objects that nothing can refer to again.
//
// They share plan, which makes the decisions; rewrite, which replaces segments; and damage, which sets broken objects
// aside. Any broker runs any job. A job plans from rows, writes new objects, and then swaps all of its input rows or
// none, so a job that is killed leaves nothing but unreferenced objects.
package compaction

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/garbage"
	"github.com/varvelog/varve/compaction/keys"
	"github.com/varvelog/varve/compaction/merge"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/compaction/retention"
	"github.com/varvelog/varve/compaction/rewrite"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/journalbuckets"
	"github.com/varvelog/varve/tiering/segment"
)

// delayIntervals is how many intervals go by before an object is rewritten without its deleted records, and before a
// damaged object is tried again. The shortest window of merging is as long.
const delayIntervals = 60

// Config is what the jobs need. New hands each job its own part of it.
type Config struct {
	// Stores are those of the broker's session.
	Stores  metadata.Stores
	Bucket  bucket.Bucket
	Keys    *segment.Keys
	Logger  *slog.Logger
	Metrics *metrics.Background
	// JournalBuckets reaches the journal buckets of any session.
	JournalBuckets *journalbuckets.Set
	// Scratch returns an empty file that is deleted when it is closed.
	Scratch func() (*os.File, error)
	// Busy reports whether clients keep the broker busy. Rewrites then slow down.
	Busy func() bool
	// CheckBinding must succeed before a job writes to the bucket or deletes from it.
	CheckBinding func(context.Context) error
	// Interval is the pause between two runs of a job.
	Interval time.Duration
	// Grace is how long an object outlives its last reference.
	Grace time.Duration
	// SegmentBytes is the largest segment or pack that a rewrite makes. It is 256 MiB if left at 0.
	SegmentBytes int64
	// KeyBytes is the memory budget of key compaction.
	KeyBytes int64
}

// Step is one run of a job, or of a part of it.
type Step = func(context.Context) error

// Jobs is one session's share of the background work.
type Jobs struct {
	// Steps has each job's steps, which run one after another, under the job's name in logs and metrics.
	Steps  map[string][]Step
	config Config
}

// New returns the jobs, which do nothing until they are run.
func New(c Config) *Jobs {
	stores, delay := c.Stores, delayIntervals*c.Interval
	limits := plan.Limits{SegmentBytes: cmp.Or(c.SegmentBytes, 256<<20), Delay: max(delay.Milliseconds(), 1)}
	damaged := damage.Handler{Compaction: stores.Compaction, Pause: delay, Logger: c.Logger}
	rewriter := &rewrite.Rewriter{
		Writer:       segment.Writer{Bucket: c.Bucket, Keys: c.Keys},
		Compaction:   stores.Compaction,
		Garbage:      stores.Garbage,
		Limits:       limits,
		Scratch:      c.Scratch,
		CheckBinding: c.CheckBinding,
		Throttle:     rewrite.Throttle{Busy: c.Busy},
	}
	merger := &merge.Job{
		Rewriter:  rewriter,
		Claims:    stores.Jobs,
		Compactor: keys.Compactor{Segments: stores.Segments, KeyBytes: c.KeyBytes},
		Damage:    damaged,
		Interval:  c.Interval,
	}
	expirer := retention.Job{
		Retention:  stores.Retention,
		Compaction: stores.Compaction,
		Claims:     stores.Jobs,
		Bucket:     c.Bucket,
		Scratch:    c.Scratch,
		Damage:     damaged,
		Interval:   c.Interval,
	}
	collector := garbage.Job{
		Garbage:      stores.Garbage,
		Claims:       stores.Jobs,
		Bucket:       c.Bucket,
		CheckBinding: c.CheckBinding,
		Grace:        c.Grace,
		Logger:       c.Logger,
	}
	journalSweep := garbage.JournalSweep{
		Buckets:      c.JournalBuckets,
		Store:        stores.JournalBuckets,
		Garbage:      stores.Garbage,
		Claims:       stores.Jobs,
		CheckBinding: c.CheckBinding,
		Pause:        delay,
		Logger:       c.Logger,
	}
	return &Jobs{config: c, Steps: map[string][]Step{
		"retention":          {expirer.Expire},
		"compaction":         {merger.Compact, merger.Merge},
		"garbage collection": {collector.Collect},
		"orphan sweep":       {collector.SweepOrphans, journalSweep.Sweep},
	}}
}

// Run repeats the jobs until ctx ends, or until one finds that the session is fenced or that the bucket belongs to
// another database. Each job has its own goroutine, so that a long rewrite holds back neither retention nor deletes.
func (j *Jobs) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for name, steps := range j.Steps {
		g.Go(func() error { return j.repeat(ctx, name, steps) })
	}
	return g.Wait()
}

func (j *Jobs) repeat(ctx context.Context, name string, steps []Step) error {
	state := outage.NewReporter(j.config.Logger, name)
	runs, failures := j.config.Metrics.Of(strings.ReplaceAll(name, " ", "_"))
	for wake.Sleep(ctx, j.config.Interval) {
		var err error
		for _, step := range steps {
			err = errors.Join(err, step(ctx))
		}
		switch {
		case ctx.Err() != nil:
		case rewrite.EndsSession(err):
			return err
		case err != nil:
			state.Failed(err)
			failures.Inc()
		default:
			state.Worked()
		}
		runs.Inc()
	}
	return nil
}
