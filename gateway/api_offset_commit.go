package gateway

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/model"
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
	commit := offsetsToCommit{topics: s.offsetTopics(c.gate, req.Version >= 10)}
	for _, t := range req.Topics {
		outcomes := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes})
		for i, p := range t.Partitions {
			outcomes[i].Partition = p.Partition
			commit.add(ctx, t.Topic, t.TopicID, &outcomes[i].ErrorCode,
				model.GroupOffset{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: *cmp.Or(p.Metadata, new(""))})
		}
	}
	if len(commit.known) == 0 {
		return resp, nil
	}
	who := group.Committer{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, PredatesEpochs: req.Version < 9}
	err := s.groups.Commit(ctx, req.Group, who, commit.offsets, commitRetention(req.RetentionTimeMillis))
	if errors.Is(err, group.ErrNotFound) && who.PredatesEpochs {
		err = group.ErrStaleGeneration
	}
	commit.answer(groupCode(s.noteLimit(c, err)))
	return resp, nil
}

// offsetsToCommit gathers the partitions of an OffsetCommit or a TxnOffsetCommit.
type offsetsToCommit struct {
	topics  *offsetTopics
	offsets []model.GroupOffset
	known   []*int16 // the codes of the partitions that exist
}

// add takes one partition's offset, or sets code to the reason why not.
func (c *offsetsToCommit) add(ctx context.Context, name string, id model.TopicID, code *int16, o model.GroupOffset) {
	var topic *model.Topic
	if topic, *code = c.topics.find(ctx, name, id, o.Partition); topic == nil {
		return
	}
	c.known = append(c.known, code)
	if len(o.Metadata) > group.MaxOffsetMetadataBytes {
		*code = kerr.OffsetMetadataTooLarge.Code
		return
	}
	o.Topic, o.LeaderEpoch = topic.ID, max(o.LeaderEpoch, -1)
	c.offsets = append(c.offsets, o)
}

// answer gives a refusal of the whole commit to each partition that exists.
func (c *offsetsToCommit) answer(refusal int16) {
	for _, code := range c.known {
		*code = cmp.Or(refusal, *code)
	}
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
