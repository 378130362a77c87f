package groups

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

var routeOffsetCommit = api.RouteToGroup(func(req *kmsg.OffsetCommitRequest) string { return req.Group })

func authorizeOffsetCommit(acl *auth.Checker, req *kmsg.OffsetCommitRequest) api.Decision {
	return api.Decision{Topics: api.ReadTopic.Unless(acl.Require(access.Read, access.Group, req.Group))}
}

// offsetCommit stores a group's offsets before it answers. v0 comes from outside the group, and v1's timestamp is
// ignored. v2 to v4 may name a retention, v9 knows member epochs (KIP-848), and v10 names topics by id.
func (h *Handlers) offsetCommit(
	ctx context.Context, c *api.Call, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse,
) {
	commit := OffsetBatch{Topics: api.NewTopicFinder(h.Member, c)}
	for _, t := range req.Topics {
		outcomes := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes,
		})
		ref := api.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= 10}
		for i, p := range t.Partitions {
			outcomes[i].Partition = p.Partition
			offset := model.GroupOffset{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
			commit.Add(ctx, ref, offset, p.Metadata, &outcomes[i].ErrorCode)
		}
	}
	if commit.Empty() {
		return
	}
	who := group.Committer{
		Identity: Identity(req.MemberID, req.InstanceID), Generation: req.Generation, PredatesEpochs: req.Version < 9,
	}
	err := h.Groups.Commit(ctx, req.Group, who, commit.Offsets, commitRetention(req.RetentionTimeMillis))
	if errors.Is(err, group.ErrNotFound) && who.PredatesEpochs {
		err = group.ErrStaleGeneration
	}
	commit.Answer(api.CoordinatorCode(c.NoteLimit(err)))
}

// OffsetBatch gathers the partitions of an OffsetCommit or a TxnOffsetCommit.
type OffsetBatch struct {
	Topics *api.TopicFinder
	// Offsets are those that have passed their checks.
	Offsets []model.GroupOffset
	// codes point at the response's error code for each partition that was found.
	codes []*int16
}

// Add takes one partition's offset, or sets code to the reason why it cannot be committed.
func (b *OffsetBatch) Add(ctx context.Context, ref api.TopicRef, o model.GroupOffset, metadata *string, code *int16) {
	topic, err := b.Topics.Find(ctx, ref, o.Partition)
	if err != nil {
		*code = api.CoordinatorCode(err)
		return
	}
	b.codes = append(b.codes, code)
	if o.Metadata = *cmp.Or(metadata, new("")); len(o.Metadata) > group.MaxOffsetMetadataBytes {
		*code = kerr.OffsetMetadataTooLarge.Code
		return
	}
	o.Topic, o.LeaderEpoch = topic.ID, max(o.LeaderEpoch, -1)
	b.Offsets = append(b.Offsets, o)
}

// Empty reports whether no partition was found, so that there is nothing to ask of the coordinator.
func (b *OffsetBatch) Empty() bool { return len(b.codes) == 0 }

// Answer gives the error code of the whole commit, unless that is 0, to each partition that was found.
func (b *OffsetBatch) Answer(outcome int16) {
	for _, code := range b.codes {
		*code = cmp.Or(outcome, *code)
	}
}

// commitRetention returns zero for the cluster's retention, and keeps any other within what a timestamp can hold.
func commitRetention(ms int64) time.Duration {
	if ms == -1 {
		return 0
	}
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(max(ms, 1), century.Milliseconds())) * time.Millisecond
}
