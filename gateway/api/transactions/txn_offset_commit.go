package transactions

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/api/groups"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

var routeTxnOffsetCommit = api.RouteToGroup(func(req *kmsg.TxnOffsetCommitRequest) string { return req.Group })

func authorizeTxnOffsetCommit(acl *auth.Checker, req *kmsg.TxnOffsetCommitRequest) api.Decision {
	return api.Decision{Topics: api.ReadTopic.Unless(requireForOffsets(acl, req.TransactionalID, req.Group))}
}

// txnOffsetCommit stores offsets that take effect if their transaction commits. v3 names the group's member, v5 needs
// no AddOffsetsToTxn first (KIP-890), and v6 names topics by id.
func (h *Handlers) txnOffsetCommit(
	ctx context.Context, c *api.Call, req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse,
) {
	commit := groups.OffsetBatch{Topics: api.NewTopicFinder(h.Member, c)}
	for _, t := range req.Topics {
		outcomes := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{
			Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes,
		})
		ref := api.TopicRef{Name: t.Topic, ID: t.TopicID, ByID: req.Version >= 6}
		for i, p := range t.Partitions {
			outcomes[i].Partition = p.Partition
			offset := model.GroupOffset{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
			commit.Add(ctx, ref, offset, p.Metadata, &outcomes[i].ErrorCode)
		}
	}
	if commit.Empty() {
		return
	}
	err := h.coordinate(ctx, req.TransactionalID, func(ctx context.Context) error {
		return h.commitInTransaction(ctx, req, commit.Offsets)
	})
	stale := errors.Is(err, group.ErrNotFound) || api.CoordinatorCode(err) == kerr.StaleMemberEpoch.Code
	if stale && req.Version < 6 {
		err = group.ErrStaleGeneration
	}
	commit.Answer(api.CoordinatorCode(api.TransactionalWriteError(c.NoteLimit(err), req.Version >= 4)))
}

func (h *Handlers) commitInTransaction(
	ctx context.Context, req *kmsg.TxnOffsetCommitRequest, offsets []model.GroupOffset,
) error {
	who := group.Committer{
		Identity: groups.Identity(req.MemberID, req.InstanceID), Generation: req.Generation, Transactional: true,
	}
	if err := h.Groups.CheckCommit(ctx, req.Group, who, offsets); err != nil {
		return err
	}
	producer := model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}
	_, err := h.Transactions.Enrol(ctx, req.TransactionalID, producer,
		transactions.Enrolment{Offsets: true, Group: req.Group, Pending: offsets, MustBeAnnounced: req.Version < 5})
	if err != nil {
		return err
	}
	// The member is checked again. A rebalance since the first check may have let a partition's new owner read its
	// offset before this one was pending, and the producer must then abort.
	if _, err := h.Member.Refresh(ctx); err != nil {
		return kerr.NotCoordinator
	}
	return h.Groups.CheckCommit(ctx, req.Group, who, offsets)
}
