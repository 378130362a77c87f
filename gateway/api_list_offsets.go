package gateway

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/segment"
)

// listOffsetsAPI answers the special values about tiered storage as a Kafka
// broker without it does: to a client, the whole log is local.
func listOffsetsAPI() *api {
	return ownedBy(newAPI(kmsg.ListOffsets, 11, (*Server).listOffsets),
		func(view *cluster.View, req *kmsg.ListOffsetsRequest) metadata.SessionID {
			for _, t := range req.Topics {
				for _, p := range t.Partitions {
					if leader := (topicRef{name: t.Topic}).leaderIn(view, p.Partition); view.Broker(leader) != nil {
						return leader
					}
				}
			}
			return metadata.SessionID{}
		})
}

const (
	latestOffset        = -1
	earliestOffset      = -2
	maxTimestampOffset  = -3
	earliestLocalOffset = -4
	latestTieredOffset  = -5
	pendingUploadOffset = -6

	parallelSeeks = 16
)

// specialSince is the version that each special timestamp came with.
var specialSince = map[int64]int16{
	latestOffset: 0, earliestOffset: 0, maxTimestampOffset: 7, earliestLocalOffset: 8, latestTieredOffset: 9, pendingUploadOffset: 11,
}

func (s *Server) listOffsets(ctx context.Context, c *call, req *kmsg.ListOffsetsRequest) (*kmsg.ListOffsetsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	confirmErr := s.confirm(ctx)
	find := s.newFinder(c)
	type key struct {
		topic string
		index int32
	}
	mentions := map[key]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			mentions[key{t.Topic, p.Partition}]++
		}
	}

	resp := kmsg.NewPtrListOffsetsResponse()
	var seeks errgroup.Group
	seeks.SetLimit(parallelSeeks)
	for _, t := range req.Topics {
		t.Partitions, _ = distinct(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) int32 { return p.Partition })
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answers[i] = kmsg.NewListOffsetsResponseTopicPartition()
			answers[i].Partition = p.Partition
			var partition *tiering.Partition
			err := confirmErr
			if since, special := specialSince[p.Timestamp]; mentions[key{t.Topic, p.Partition}] > 1 {
				err = kerr.InvalidRequest
			} else if p.Timestamp < 0 && (!special || req.Version < since) {
				err = kerr.UnsupportedVersion
			} else if err == nil {
				_, partition, err = find.find(ctx, topicRef{name: t.Topic}, p.Partition, p.CurrentLeaderEpoch)
			}
			if err != nil {
				answers[i].ErrorCode = readErrorCode(err)
				continue
			}
			seeks.Go(func() error {
				answerListOffsets(ctx, req, partition, p, &answers[i])
				return nil
			})
		}
	}
	return resp, seeks.Wait()
}

func answerListOffsets(
	ctx context.Context, req *kmsg.ListOffsetsRequest, partition *tiering.Partition,
	asked kmsg.ListOffsetsRequestTopicPartition, answer *kmsg.ListOffsetsResponseTopicPartition,
) {
	stamp, found, err := seek(ctx, partition, asked.Timestamp, req.IsolationLevel == readCommitted)
	if answer.ErrorCode = readErrorCode(err); err != nil || !found {
		return
	}
	answer.Offset, answer.Timestamp, answer.LeaderEpoch = stamp.Offset, stamp.Timestamp, stamp.LeaderEpoch
	if req.Version == 0 && asked.MaxNumOffsets > 0 {
		answer.OldStyleOffsets = []int64{stamp.Offset}
	}
}

func seek(ctx context.Context, p *tiering.Partition, timestamp int64, committedOnly bool) (segment.Stamp, bool, error) {
	bounds, err := p.Bounds()
	switch timestamp {
	case latestOffset:
		return segment.Stamp{Offset: bounds.Limit(committedOnly), Timestamp: -1, LeaderEpoch: p.Epoch()}, true, err
	case earliestOffset, earliestLocalOffset:
		return segment.Stamp{Offset: bounds.Start, Timestamp: -1, LeaderEpoch: p.Epoch()}, true, err
	case latestTieredOffset, pendingUploadOffset:
		return segment.Stamp{}, false, err
	case maxTimestampOffset:
		return p.Newest(ctx, committedOnly)
	default:
		return p.FirstSince(ctx, timestamp, committedOnly)
	}
}
