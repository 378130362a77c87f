package compaction

import (
	"context"
	"time"

	"github.com/varvelog/varve/compaction/plan"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

const (
	partitionsPerPage = 500
	segmentsPerPage   = 1000
	// A producer may carry its sequence numbers over to a topic that reuses the
	// name for as long as its state would have lasted.
	deletedTopicLife = 7 * 24 * time.Hour
)

// Expire applies retention, and drops the rows of whatever has been deleted. What
// needs only Postgres comes first, so that it goes on while the bucket is down.
func (j *Jobs) Expire(ctx context.Context) error {
	return j.claimed(ctx, "retention", j.config.Interval/2, func() error {
		var unsure []model.LogHead
		for after := int64(0); ; {
			heads, err := j.session.Retention.LogHeads(ctx, after, partitionsPerPage)
			if err != nil {
				return err
			}
			more, err := j.expire(ctx, heads)
			if err != nil {
				return err
			}
			unsure = append(unsure, more[:min(len(more), cutsPerSweep-len(unsure))]...)
			if len(heads) < partitionsPerPage {
				break
			}
			after = heads[len(heads)-1].Partition
		}
		if err := j.session.Retention.PurgeDeletedTopics(ctx, deletedTopicLife); err != nil {
			return err
		}
		return j.cutLogs(ctx, unsure)
	})
}

// expire drops whole segments. It returns the logs that keep their first segment
// and may have overdue records in it.
func (j *Jobs) expire(ctx context.Context, heads []model.LogHead) (unsure []model.LogHead, err error) {
	var starts []model.LogStart
	var shrinking []int64
	for _, head := range heads {
		config := topicconfig.Resolve(head.Overrides)
		if plan.LogStart(head, config, []plan.Segment{head.First}) < head.First.End {
			if plan.MayNeedCut(head, config, cutIntervals*j.config.Interval.Milliseconds()) {
				unsure = append(unsure, head)
			}
			continue
		}
		start, err := j.logStart(ctx, head, config)
		if err != nil {
			return nil, err
		}
		if shrinking = append(shrinking, head.Partition); start > head.LogStart {
			starts = append(starts, model.LogStart{Partition: head.Partition, Offset: start, Overrides: head.Overrides})
		}
	}
	if err := j.session.Retention.RaiseLogStarts(ctx, starts); err != nil {
		return nil, err
	}
	return unsure, j.session.Retention.DropExpired(ctx, shrinking)
}

func (j *Jobs) logStart(ctx context.Context, head model.LogHead, config topicconfig.Config) (int64, error) {
	// Usually one or two segments have expired, so the pages start small.
	for from, limit := int64(0), 8; ; limit = min(8*limit, segmentsPerPage) {
		oldest, err := j.session.Compaction.DatedSegmentsFrom(ctx, head.Partition, from, limit)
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
