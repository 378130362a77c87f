package inspect

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/lag"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// GroupReport is what a principal may see of a consumer group.
type GroupReport struct {
	ID, State string
	// Protocol is "classic" or "consumer".
	Protocol string
	Members  []GroupMember
	// MembersHidden says that Members is left empty, because one has a topic that the principal may not describe.
	MembersHidden bool
	// Positions are in the order of topics and partitions.
	Positions []GroupPosition
}

// GroupMember is one member, and how many visible partitions it holds.
type GroupMember struct {
	ID, InstanceID, ClientID, Host string
	Partitions                     int
}

// GroupPosition is a partition that a group has committed in, or is assigned.
type GroupPosition struct {
	model.TopicPartition
	// Committed is -1 before the first commit.
	Committed     int64
	HighWatermark int64
	// Lag is 0 before the first commit.
	Lag int64
	// Holder is the client id of the member that it is assigned to.
	Holder *string
}

// GroupIDs returns the groups of the whole cluster that the principal may describe, in order. It does not use
// ListGroups, which gives only one broker's share.
func (c *Client) GroupIDs(ctx context.Context) ([]string, error) {
	groups, err := c.config.Groups.List(ctx)
	if err != nil {
		return nil, err
	}
	var ids []string
	acl := c.acl(kmsg.DescribeGroups)
	for _, listed := range groups {
		if acl.Has(access.Describe, access.Group, listed.ID) {
			ids = append(ids, listed.ID)
		}
	}
	return ids, nil
}

// Groups describes groups, and leaves out those that do not exist.
func (c *Client) Groups(ctx context.Context, ids []string) ([]GroupReport, error) {
	committed, err := c.committedOffsets(ctx, ids)
	if err != nil {
		return nil, err
	}
	var reports []GroupReport
	partitions := map[int64]bool{}
	for _, g := range committed {
		r := groupReading{
			client:    c,
			report:    GroupReport{ID: g.Group, State: string(group.Empty)},
			positions: map[model.TopicPartition]*GroupPosition{},
		}
		r.addOffsets(g.Topics)
		switch err := r.readMembers(ctx); {
		case errors.Is(err, ErrUnknown) && len(r.positions) == 0:
			continue
		case err != nil && !errors.Is(err, ErrUnknown):
			return nil, err
		}
		for at, position := range r.positions {
			r.report.Positions, partitions[c.partitionID(at)] = append(r.report.Positions, *position), true
		}
		slices.SortFunc(r.report.Positions, func(a, b GroupPosition) int {
			return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
		})
		reports = append(reports, r.report)
	}
	statistics, err := c.config.Statistics.ReadPartitions(ctx, slices.Collect(maps.Keys(partitions)), false)
	for _, report := range reports {
		for i, p := range report.Positions {
			t := statistics[c.partitionID(p.TopicPartition)]
			report.Positions[i].HighWatermark = t.HighWatermark
			report.Positions[i].Lag = lag.Of(p.Committed, t.LogStart, t.HighWatermark)
		}
	}
	return reports, err
}

// committedOffsets asks for all the groups in one request, which costs Postgres one commit. It keeps their order, and
// leaves out the ids that no group can have.
func (c *Client) committedOffsets(ctx context.Context, ids []string) ([]kmsg.OffsetFetchResponseGroup, error) {
	req := &kmsg.OffsetFetchRequest{Version: 9}
	for _, id := range ids {
		if len(id) <= group.MaxIDBytes {
			req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: id, MemberEpoch: -1})
		}
	}
	resp, err := send[*kmsg.OffsetFetchResponse](ctx, c, c.config.Member.ID(), req)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		if err := errorFor(g.ErrorCode); err != nil {
			return nil, err
		}
	}
	return resp.Groups, nil
}

// partitionID returns 0 if there is no such partition.
func (c *Client) partitionID(at model.TopicPartition) int64 {
	if topic := c.view.Topic(at.Topic); api.HasPartition(topic, at.Partition) {
		return topic.Partitions[at.Partition].ID
	}
	return 0
}

// groupReading gathers one group's report.
type groupReading struct {
	client    *Client
	report    GroupReport
	positions map[model.TopicPartition]*GroupPosition
}

// position returns a partition's entry in the report, or nil if it is hidden or unknown. A classic assignment may name
// such a partition.
func (r *groupReading) position(topic string, index int32) *GroupPosition {
	at := model.TopicPartition{Topic: topic, Partition: index}
	if r.positions[at] == nil && r.client.partitionID(at) != 0 && r.client.acl(kmsg.ListOffsets).Sees(topic) {
		r.positions[at] = &GroupPosition{TopicPartition: at, Committed: -1}
	}
	return r.positions[at]
}

func (r *groupReading) addOffsets(topics []kmsg.OffsetFetchResponseGroupTopic) {
	for _, t := range topics {
		for _, p := range t.Partitions {
			if position := r.position(t.Topic, p.Partition); position != nil {
				position.Committed = p.Offset
			}
		}
	}
}

func (r *groupReading) addMember(m GroupMember, assigned []kmsg.AssignmentTopicPartition) {
	for _, t := range assigned {
		for _, index := range t.Partitions {
			if position := r.position(t.Topic, index); position != nil {
				position.Holder = &m.ClientID
				m.Partitions++
			}
		}
	}
	m.Host = strings.TrimPrefix(m.Host, "/")
	r.report.Members = append(r.report.Members, m)
}

func (r *groupReading) readMembers(ctx context.Context) error {
	resp, err := send[*kmsg.DescribeGroupsResponse](ctx, r.client, r.client.config.Member.ID(),
		&kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{r.report.ID}})
	if err != nil {
		return err
	}
	g := resp.Groups[0]
	if err := errorFor(g.ErrorCode); errors.Is(err, ErrUnknown) {
		return r.readConsumers(ctx)
	} else if err != nil {
		return err
	}
	r.report.Protocol, r.report.State = "classic", g.State
	for _, m := range g.Members {
		var assigned []kmsg.AssignmentTopicPartition
		// Clients write these bytes, so they may be malformed, and groups of other types give them other meanings.
		assignment := new(kmsg.ConsumerMemberAssignment)
		if g.ProtocolType == "consumer" && assignment.ReadFrom(m.MemberAssignment) == nil {
			for _, t := range assignment.Topics {
				assigned = append(assigned, kmsg.AssignmentTopicPartition{Topic: t.Topic, Partitions: t.Partitions})
			}
		}
		r.addMember(GroupMember{
			ID: m.MemberID, InstanceID: *cmp.Or(m.InstanceID, new("")), ClientID: m.ClientID, Host: m.ClientHost,
		}, assigned)
	}
	return nil
}

func (r *groupReading) readConsumers(ctx context.Context) error {
	resp, err := send[*kmsg.ConsumerGroupDescribeResponse](ctx, r.client, r.client.config.Member.ID(),
		&kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{r.report.ID}})
	if err != nil {
		return err
	}
	g := resp.Groups[0]
	if r.report.MembersHidden = g.ErrorCode == api.TopicDenied; g.ErrorCode != 0 && !r.report.MembersHidden {
		return errorFor(g.ErrorCode)
	}
	r.report.Protocol, r.report.State = "consumer", g.State
	for _, m := range g.Members {
		member := GroupMember{
			ID: m.MemberID, InstanceID: *cmp.Or(m.InstanceID, new("")), ClientID: m.ClientID, Host: m.ClientHost,
		}
		r.addMember(member, m.Assignment.TopicPartitions)
	}
	return nil
}
