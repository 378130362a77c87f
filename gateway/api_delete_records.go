package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// deleteRecordsAPI moves log starts. Retention then drops what lies below them.
func deleteRecordsAPI() *api {
	return ownedBy(newAPI(kmsg.DeleteRecords, 2, (*Server).deleteRecords),
		func(view *cluster.View, req *kmsg.DeleteRecordsRequest) model.SessionID {
			for _, t := range req.Topics {
				for _, p := range t.Partitions {
					if leader := (topicRef{name: t.Topic}).leaderIn(view, p.Partition); view.Broker(leader) != nil {
						return leader
					}
				}
			}
			return model.SessionID{}
		})
}

// deletion is one partition of a request that has passed its checks.
type deletion struct {
	partition *tiering.Partition
	start     model.LogStart
	answer    *kmsg.DeleteRecordsResponseTopicPartition
}

func (s *Server) deleteRecords(ctx context.Context, c *call, req *kmsg.DeleteRecordsRequest) (*kmsg.DeleteRecordsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	confirmErr := s.confirm(ctx)
	find := s.newFinder(c)
	resp := kmsg.NewPtrDeleteRecordsResponse()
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
			if answers[i].ErrorCode = errorCode(err, kerr.NotLeaderForPartition); err != nil {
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
		if err = s.member.Session().Retention.RaiseLogStarts(ctx, starts); err == nil {
			err = s.confirm(ctx)
		}
	}
	for _, d := range deletions {
		d.finish(err)
	}
	return resp, nil
}

func checkDeletion(
	ctx context.Context, find *finder, name string, asked kmsg.DeleteRecordsRequestTopicPartition,
) (d deletion, moves bool, err error) {
	topic, partition, err := find.find(ctx, topicRef{name: name}, asked.Partition, noEpoch)
	if err != nil {
		return d, false, err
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
		offset = bounds.End
	}
	if offset < 0 || offset > bounds.End {
		return d, false, kerr.OffsetOutOfRange
	}
	start := model.LogStart{
		Partition: topic.Partitions[asked.Partition].ID, Offset: offset, Overrides: topic.Stored.Values,
	}
	return deletion{partition: partition, start: start}, offset > bounds.Start, nil
}

func (d deletion) finish(err error) {
	var bounds tiering.Bounds
	if err == nil {
		bounds, err = d.partition.Bounds()
	}
	if err == nil && bounds.Start < d.start.Offset {
		// The topic's settings changed meanwhile, and the client's retry meets the new ones.
		err = tiering.ErrNotLeader
	}
	if d.answer.ErrorCode = errorCode(err, kerr.NotLeaderForPartition); err == nil {
		d.answer.LowWatermark = bounds.Start
	}
}
