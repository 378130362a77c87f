// Package retention applies retention.ms and retention.bytes, and clears away deleted topics. It moves log starts and
// drops rows; garbage deletes the objects later. Start with Job.Expire. Whole segments go without being read, and
// overdue.go deals with old records in a segment that stays.
package retention

import (
	"context"
	"os"
	"time"

	"github.com/varvelog/varve/compaction/damage"
	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	partitionsPerPage = 500
	segmentsPerPage   = 1000
	// deletedTopicLife is how long a deleted topic's row is kept. For that long, a producer may carry its sequence
	// numbers over to a new topic of the same name.
	deletedTopicLife = 7 * 24 * time.Hour
)

// Job is retention.
type Job struct {
	Retention  metadata.RetentionStore
	Compaction metadata.CompactionStore
	Claims     metadata.JobStore
	Bucket     segment.Source
	// Scratch returns an empty file that is deleted when it is closed.
	Scratch func() (*os.File, error)
	Damage  damage.Handler
	// Interval is the pause between two runs.
	Interval time.Duration
}

// Expire applies retention, and drops the rows of whatever has been deleted. What needs only Postgres comes first, so
// that it goes on while the bucket is down.
func (j Job) Expire(ctx context.Context) error {
	return j.Claims.RunClaimed(ctx, "retention", j.Interval/2, func() error {
		var toSearch []model.LogHead
		for after := int64(0); ; {
			heads, err := j.Retention.LogHeads(ctx, after, partitionsPerPage)
			if err != nil {
				return err
			}
			more, err := j.expireSegments(ctx, heads)
			if err != nil {
				return err
			}
			toSearch = append(toSearch, more[:min(len(more), searchesPerRun-len(toSearch))]...)
			if len(heads) < partitionsPerPage {
				break
			}
			after = heads[len(heads)-1].Partition
		}
		if err := j.Retention.PurgeDeletedTopics(ctx, deletedTopicLife); err != nil {
			return err
		}
		return j.expireOverdue(ctx, toSearch)
	})
}

// expireSegments drops whole segments. It returns the logs that keep their first segment and may have overdue records
// in it.
func (j Job) expireSegments(ctx context.Context, heads []model.LogHead) (toSearch []model.LogHead, err error) {
	var starts []model.LogStart
	var shrinking []int64
	for _, head := range heads {
		config := topicconfig.Resolve(head.Overrides)
		if plan.LogStart(head, config, []plan.Segment{head.First}) < head.First.End {
			if plan.MayHoldOverdue(head, config, soonIntervals*j.Interval.Milliseconds()) {
				toSearch = append(toSearch, head)
			}
			continue
		}
		start, err := j.logStart(ctx, head, config)
		if err != nil {
			return nil, err
		}
		if shrinking = append(shrinking, head.Partition); start > head.LogStart {
			starts = append(starts, startAt(head, start))
		}
	}
	if err := j.Retention.RaiseLogStarts(ctx, starts); err != nil {
		return nil, err
	}
	return toSearch, j.Retention.DropExpired(ctx, shrinking)
}

func startAt(head model.LogHead, offset int64) model.LogStart {
	return model.LogStart{Partition: head.Partition, Offset: offset, Overrides: head.Overrides}
}

// logStart returns the end of the last segment that has expired.
func (j Job) logStart(ctx context.Context, head model.LogHead, config topicconfig.Config) (int64, error) {
	// Usually one or two segments have expired, so the pages start small.
	for from, limit := int64(0), 8; ; limit = min(8*limit, segmentsPerPage) {
		oldest, err := j.Compaction.DatedSegmentsFrom(ctx, head.Partition, from, limit)
		if err != nil {
			return 0, err
		}
		head.LogStart = plan.LogStart(head, config, oldest)
		if len(oldest) < limit || head.LogStart < oldest[limit-1].End {
			return head.LogStart, nil
		}
		for _, s := range oldest {
			from, head.Bytes = s.End, head.Bytes-s.Size
		}
	}
}
