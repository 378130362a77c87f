package gateway

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

// txnOffsetCommitAPI stores offsets that take effect if their transaction
// commits. v3 names the group's member, v5 needs no AddOffsetsToTxn (KIP-890),
// and v6 names topics by id.
func txnOffsetCommitAPI() *api {
	return ownedByGroup(newAPI(kmsg.TxnOffsetCommit, 6, (*Server).txnOffsetCommit),
		func(req *kmsg.TxnOffsetCommitRequest) string { return req.Group })
}

func (s *Server) txnOffsetCommit(ctx context.Context, c *call, req *kmsg.TxnOffsetCommitRequest) (*kmsg.TxnOffsetCommitResponse, error) {
	resp := kmsg.NewPtrTxnOffsetCommitResponse()
	commit := offsetsToCommit{topics: s.offsetTopics(c.gate, req.Version >= 6)}
	for _, t := range req.Topics {
		outcomes := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: outcomes})
		for i, p := range t.Partitions {
			outcomes[i].Partition = p.Partition
			commit.add(ctx, t.Topic, t.TopicID, &outcomes[i].ErrorCode,
				model.GroupOffset{Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: *cmp.Or(p.Metadata, new(""))})
		}
	}
	if len(commit.known) == 0 {
		return resp, nil
	}
	err := s.coordinate(ctx, req.TransactionalID, func(ctx context.Context) error { return s.commitInTransaction(ctx, req, commit.offsets) })
	if req.Version < 6 && (errors.Is(err, group.ErrNotFound) || groupCode(err) == kerr.StaleMemberEpoch.Code) {
		err = group.ErrStaleGeneration
	}
	commit.answer(groupCode(writeRefusal(s.noteLimit(c, err), req.Version >= 4)))
	return resp, nil
}

func (s *Server) commitInTransaction(ctx context.Context, req *kmsg.TxnOffsetCommitRequest, offsets []model.GroupOffset) error {
	who := group.Committer{Identity: identity(req.MemberID, req.InstanceID), Generation: req.Generation, Transactional: true}
	if err := s.groups.CheckCommit(ctx, req.Group, who, offsets); err != nil {
		return err
	}
	_, err := s.transactions.Enrol(ctx, req.TransactionalID, model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch},
		transactions.Enrolment{Offsets: true, Group: req.Group, Pending: offsets, MustBeAnnounced: req.Version < 5})
	if err != nil {
		return err
	}
	// A rebalance since the check may have let a new owner read its offsets
	// before these were pending. The producer must then abort.
	if _, err := s.member.Refresh(ctx); err != nil {
		return kerr.NotCoordinator
	}
	return s.groups.CheckCommit(ctx, req.Group, who, offsets)
}
