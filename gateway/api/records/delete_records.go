package records

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

func authorizeDeleteRecords(*auth.Checker, *kmsg.DeleteRecordsRequest) api.Decision {
	return api.Decision{Topics: api.DeleteTopic}
}

// deletion is one partition of a request that has passed its checks.
type deletion struct {
	partition *tiering.Partition
	start     model.LogStart
	answer    *kmsg.DeleteRecordsResponseTopicPartition
}

// deleteRecords moves log starts forward. Retention later deletes what lies below them.
func (h *Handlers) deleteRecords(
	ctx context.Context, c *api.Call, req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse,
) {
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	confirmErr := h.confirmLeadership(ctx)
	find := h.newFinder(c)
	var deletions []deletion
	var starts []model.LogStart
	for _, t := range req.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1}
			d, moves, err := deletion{}, false, confirmErr
			if err == nil {
				d, moves, err = checkDeletion(ctx, find, t.Topic, p)
			}
			if answers[i].ErrorCode = api.ErrorCode(err, kerr.NotLeaderForPartition); err != nil {
				continue
			}
			d.answer = &answers[i]
			if deletions = append(deletions, d); moves {
				starts = append(starts, d.start)
			}
		}
	}
	var err error
	if len(starts) > 0 {
		// The next fetch must find the new start, so the view is read again.
		if err = h.Retention.RaiseLogStarts(ctx, starts); err == nil {
			err = h.confirmLeadership(ctx)
		}
	}
	for _, d := range deletions {
		d.finish(err)
	}
}

func checkDeletion(
	ctx context.Context, find *partitionFinder, name string, asked kmsg.DeleteRecordsRequestTopicPartition,
) (d deletion, moves bool, err error) {
	topic, partition, err := find.find(ctx, api.TopicRef{Name: name}, asked.Partition, noEpoch)
	if err != nil {
		return d, false, err
	}
	if topic.Import.Unfinished() {
		return d, false, tiering.ErrImporting
	}
	if topic.Config.Compact && !topic.Config.Delete {
		return d, false, kerr.PolicyViolation
	}
	bounds, err := partition.Bounds()
	if err != nil {
		return d, false, err
	}
	offset := asked.Offset
	if offset == latestOffset {
		offset = bounds.HighWatermark
	}
	if offset < 0 || offset > bounds.HighWatermark {
		return d, false, kerr.OffsetOutOfRange
	}
	start := model.LogStart{
		Partition: topic.Partitions[asked.Partition].ID, Offset: offset, Overrides: topic.Stored.Values,
	}
	return deletion{partition: partition, start: start}, offset > bounds.LogStart, nil
}

func (d deletion) finish(err error) {
	var bounds tiering.Bounds
	if err == nil {
		bounds, err = d.partition.Bounds()
	}
	if err == nil && bounds.LogStart < d.start.Offset {
		// The topic's settings changed meanwhile, so nothing was deleted. The client's retry sees the new ones.
		err = tiering.ErrNotLeader
	}
	if d.answer.ErrorCode = api.ErrorCode(err, kerr.NotLeaderForPartition); err == nil {
		d.answer.LowWatermark = bounds.LogStart
	}
}
