package gateway

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata"
)

// offsetCommitAPI stores a group's offsets before it answers. v0 comes from
// outside the group, and v1's timestamp is ignored. v2 to v4 may name a
// retention, v9 knows member epochs (KIP-848), and v10 names topics by id.
func offsetCommitAPI() *api {
	return ownedByGroup(newAPI(kmsg.OffsetCommit, 10, (*Server).offsetCommit),
		func(req *kmsg.OffsetCommitRequest) string { return req.Group })
}

func (s *Server) offsetCommit(ctx context.Context, c *call, req *kmsg.OffsetCommitRequest) (*kmsg.OffsetCommitResponse, error) {
	resp := kmsg.NewPtrOffsetCommitResponse()
	topics := s.offsetTopics(c.gate, req.Version >= 10)
	var offsets []metadata.GroupOffset
	var known []*int16 // the codes of the partitions that exist
	for _, t := range req.Topics {
		outcomes := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes})
		for i, p := range t.Partitions {
			topic, code := topics.find(ctx, t.Topic, t.TopicID, p.Partition)
			if outcomes[i].Partition, outcomes[i].ErrorCode = p.Partition, code; topic == nil {
				continue
			}
			known = append(known, &outcomes[i].ErrorCode)
			offset, ok := groupOffset(topic, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
			if !ok {
				outcomes[i].ErrorCode = kerr.OffsetMetadataTooLarge.Code
				continue
			}
			offsets = append(offsets, offset)
		}
	}
	if len(known) == 0 {
		return resp, nil
	}
	who := group.Committer{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, PredatesEpochs: req.Version < 9}
	err := s.groups.Commit(ctx, req.Group, who, offsets, commitRetention(req.RetentionTimeMillis))
	if errors.Is(err, group.ErrNotFound) && who.PredatesEpochs {
		err = group.ErrStaleGeneration
	}
	for _, code := range known {
		*code = cmp.Or(groupCode(err), *code)
	}
	return resp, nil
}

// groupOffset reports false if the metadata is over its limit.
func groupOffset(topic *metadata.Topic, partition int32, offset int64, leaderEpoch int32, text *string) (metadata.GroupOffset, bool) {
	o := metadata.GroupOffset{
		Topic: topic.ID, Partition: partition, Offset: offset, LeaderEpoch: max(leaderEpoch, -1), Metadata: *cmp.Or(text, new("")),
	}
	return o, len(o.Metadata) <= group.MaxOffsetMetadataBytes
}

// commitRetention returns zero for the cluster's retention, and keeps any other
// within what a timestamp can hold.
func commitRetention(ms int64) time.Duration {
	if ms == -1 {
		return 0
	}
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(max(ms, 1), century.Milliseconds())) * time.Millisecond
}
