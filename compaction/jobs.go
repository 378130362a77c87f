// Package compaction keeps the bucket tidy: retention, merging, key compaction,
// and the deletion of objects that nothing can reference again.
//
// Any broker runs any job. A job plans from rows, writes new objects, and then
// swaps all of its input rows or none, so one that is killed leaves only orphans.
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
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	defaultSegmentBytes = 256 << 20
	defaultKeyBytes     = 256 << 20
	// Packs are drained, and deleted records cut out of a segment that is still
	// in use, after this many intervals.
	lingerIntervals = 60
)

// Config is what the jobs need.
type Config struct {
	Session *metadata.Session
	Bucket  bucket.Bucket
	Keys    *segment.Keys
	Logger  *slog.Logger
	Metrics *metrics.Background
	// Scratch returns an empty file that goes when it is closed.
	Scratch func() (*os.File, error)
	// Busy says that live traffic needs the broker.
	Busy func() bool
	// CheckBinding must succeed before the jobs write to the bucket or delete
	// from it. An error that wraps binding.ErrMismatch stops them.
	CheckBinding func(context.Context) error

	Interval time.Duration
	// Grace is how long an object outlives its last reference.
	Grace time.Duration
	// SegmentBytes is the size that merging works toward, and KeyBytes the
	// memory for the keys of one pass. Both are 256 MiB if left at 0.
	SegmentBytes, KeyBytes int64
}

// Jobs is one session's share of the background work. Its methods may run side
// by side, but none twice at once, and Drain not beside Rewrite.
type Jobs struct {
	config  Config
	session *metadata.Session
	limits  plan.Limits
	linger  time.Duration
	pace    pacer
	// checkedAt is when a rewrite last checked the binding.
	checkedAt time.Time
}

// New returns jobs that do nothing until they are called.
func New(config Config) *Jobs {
	config.KeyBytes = cmp.Or(config.KeyBytes, defaultKeyBytes)
	linger := lingerIntervals * config.Interval
	return &Jobs{
		config: config, session: config.Session, linger: linger, pace: pacer{busy: config.Busy},
		limits: plan.Limits{SegmentBytes: cmp.Or(config.SegmentBytes, defaultSegmentBytes), TrimAfter: linger.Milliseconds()},
	}
}

// Run repeats the jobs until ctx ends or the session must. Each has its own
// loop, so that a long rewrite holds back neither retention nor deletes.
func (j *Jobs) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for name, job := range map[string]func(context.Context) error{
		"retention":          j.Expire,
		"compaction":         func(ctx context.Context) error { return errors.Join(j.Drain(ctx), j.Rewrite(ctx)) },
		"garbage collection": j.Collect,
		"orphan sweep":       j.SweepOrphans,
	} {
		g.Go(func() error {
			state := outage.NewReporter(j.config.Logger, name)
			runs, failures := j.config.Metrics.Of(strings.ReplaceAll(name, " ", "_"))
			for wake.Sleep(ctx, j.config.Interval) {
				switch err := job(ctx); {
				case ctx.Err() != nil:
				case endsSession(err):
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
		})
	}
	return g.Wait()
}

func endsSession(err error) bool {
	return errors.Is(err, model.ErrFenced) || errors.Is(err, binding.ErrMismatch)
}

// claimed runs work unless another broker is at it. If work succeeds, nobody
// runs it again for pause.
func (j *Jobs) claimed(ctx context.Context, job string, pause time.Duration, work func() error) error {
	if mine, err := j.session.Jobs.ClaimJob(ctx, job); !mine {
		return err
	}
	err := work()
	if err != nil {
		pause = 0
	}
	return errors.Join(err, j.session.Jobs.FinishJob(ctx, job, pause))
}

// checkBinding keeps a retired database from writing segments that a later
// restore would prefer.
func (j *Jobs) checkBinding(ctx context.Context) error {
	if time.Since(j.checkedAt) < j.config.Interval {
		return nil
	}
	err := j.config.CheckBinding(ctx)
	if err == nil {
		j.checkedAt = time.Now()
	}
	return err
}
