package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/base/lag"
)

// GroupSummary is one line of the list of groups.
type GroupSummary struct {
	Name string `json:"name"`
	// Type is "classic", or "consumer" for the protocol of KIP-848.
	Type  string `json:"type"`
	State string `json:"state"`
}

// Group is a group's members and progress.
type Group struct {
	GroupSummary
	Assignor string     `json:"assignor"`
	Lag      int64      `json:"lag"`
	Members  []Member   `json:"members"`
	Offsets  []Progress `json:"offsets"`
}

// Member is a live member of a group, with its partitions by topic.
type Member struct {
	ID         string             `json:"id"`
	ClientID   string             `json:"client_id"`
	Host       string             `json:"host"`
	Partitions map[string][]int32 `json:"partitions"`
}

// Progress is how far a group is in one partition. Committed and Lag are nil before its first commit.
type Progress struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed_offset"`
	End       int64  `json:"end_offset"`
	Lag       *int64 `json:"lag"`
	Member    string `json:"member"`
}

// ListGroups returns all groups, by name.
func (c *Client) ListGroups(ctx context.Context) ([]GroupSummary, error) {
	// Each broker lists its own groups. A name comes twice if brokers share one address, or while a group moves.
	byName := map[string]GroupSummary{}
	err := ask(ctx, c, kmsg.NewPtrListGroupsRequest(), func(response *kmsg.ListGroupsResponse) error {
		for _, g := range response.Groups {
			byName[g.Group] = GroupSummary{Name: g.Group, Type: strings.ToLower(g.GroupType), State: g.GroupState}
		}
		return errorOf(response.ErrorCode, nil)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list groups: %w", err)
	}
	groups := []GroupSummary{}
	for _, name := range sortedKeys(byName) {
		groups = append(groups, byName[name])
	}
	return groups, nil
}

// DescribeGroup returns a group of either protocol, with its lag.
func (c *Client) DescribeGroup(ctx context.Context, name string) (Group, error) {
	group, err := c.group(ctx, name)
	if err != nil {
		return Group{}, err
	}
	committed, err := c.committed(ctx, name)
	if err != nil {
		return Group{}, failure("describe group", name, err)
	}
	owners := byPartition[string]{}
	for topic, offsets := range committed {
		for p := range offsets {
			owners.set(topic, p, "")
		}
	}
	for _, m := range group.Members {
		for topic, partitions := range m.Partitions {
			for _, p := range partitions {
				owners.set(topic, p, m.ID)
			}
		}
	}
	for _, topic := range sortedKeys(owners) {
		if err := c.addProgress(ctx, &group, topic, owners[topic], committed[topic]); err != nil {
			return Group{}, err
		}
	}
	return group, nil
}

// addProgress adds a group's offsets and lag in one topic. owners has each partition's member, or "" if it has none.
func (c *Client) addProgress(
	ctx context.Context, group *Group, topic string, owners map[int32]string, committed map[int32]int64,
) error {
	partitions := sortedKeys(owners)
	spans, err := c.spans(ctx, topic, partitions, readUncommitted)
	if errors.Is(err, errNotFound) {
		return nil // A member can still hold a topic that was just deleted.
	} else if err != nil {
		return err
	}
	for _, p := range partitions {
		progress := Progress{Topic: topic, Partition: p, End: spans[p].End, Member: owners[p]}
		if offset, ok := committed[p]; ok {
			behind := lag.Of(offset, spans[p].Start, spans[p].End)
			progress.Committed, progress.Lag = &offset, &behind
			group.Lag += behind
		}
		group.Offsets = append(group.Offsets, progress)
	}
	return nil
}

// group returns a group's state and members.
func (c *Client) group(ctx context.Context, name string) (group Group, err error) {
	if name == "" {
		return Group{}, errors.New("a group name cannot be empty")
	}
	if len(name) > math.MaxInt16 {
		return Group{}, errors.New("the group's name is longer than Kafka's limit of 32,767 bytes")
	}
	group, err = c.findGroup(ctx, name)
	if errors.Is(err, kerr.GroupIDNotFound) {
		groups, err := c.ListGroups(ctx)
		var names []string
		for _, g := range groups {
			names = append(names, g.Name)
		}
		return Group{}, cmp.Or(err, notFound("group", name, names, "see 'varve group list'"))
	}
	slices.SortFunc(group.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return group, failure("describe group", name, err)
}

// findGroup describes a group of either protocol, or returns kerr.GroupIDNotFound.
func (c *Client) findGroup(ctx context.Context, name string) (group Group, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		group = Group{GroupSummary: GroupSummary{Name: name}, Members: []Member{}, Offsets: []Progress{}}
		err = c.describeConsumerGroup(ctx, &group)
		if errors.Is(err, kerr.GroupIDNotFound) {
			err = c.describeClassicGroup(ctx, &group)
		}
		return err
	})
	return group, err
}

func (c *Client) describeConsumerGroup(ctx context.Context, group *Group) error {
	request := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group.Name}}
	offered, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.requests)
	if err != nil || !kversion.FromApiVersionsResponse(offered).HasKey(request.Key()) {
		return cmp.Or[error](err, kerr.GroupIDNotFound)
	}
	response, err := request.RequestWith(ctx, c.requests)
	if err != nil || len(response.Groups) == 0 {
		return cmp.Or[error](err, kerr.GroupIDNotFound)
	}
	described := response.Groups[0]
	group.Type, group.State, group.Assignor = "consumer", described.State, described.AssignorName
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, Partitions: map[string][]int32{}}
		for _, t := range m.Assignment.TopicPartitions {
			member.Partitions[t.Topic] = t.Partitions
		}
		group.Members = append(group.Members, member)
	}
	return errorOf(described.ErrorCode, described.ErrorMessage)
}

func (c *Client) describeClassicGroup(ctx context.Context, group *Group) error {
	request := &kmsg.DescribeGroupsRequest{Groups: []string{group.Name}}
	response, err := request.RequestWith(ctx, c.requests)
	if err != nil || len(response.Groups) == 0 {
		return cmp.Or[error](err, kerr.GroupIDNotFound)
	}
	described := response.Groups[0]
	if described.ErrorCode != 0 || described.State == "Dead" {
		return cmp.Or[error](errorOf(described.ErrorCode, nil), kerr.GroupIDNotFound)
	}
	group.Type, group.State, group.Assignor = "classic", described.State, described.Protocol
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, Partitions: map[string][]int32{}}
		// An assignment is empty during a rebalance, and other protocols than that of consumers have their own forms.
		if described.ProtocolType == "consumer" && len(m.MemberAssignment) > 0 {
			var assignment kmsg.ConsumerMemberAssignment
			if err := assignment.ReadFrom(m.MemberAssignment); err != nil {
				c.notifyf("member %q: the group's leader wrote an unreadable assignment: %v", m.MemberID, err)
				assignment.Topics = nil
			}
			for _, t := range assignment.Topics {
				member.Partitions[t.Topic] = append(member.Partitions[t.Topic], t.Partitions...)
			}
		}
		group.Members = append(group.Members, member)
	}
	return nil
}

// DeleteGroups deletes groups with their offsets, and calls deleted after each. If any is unknown or has members, it
// deletes none.
func (c *Client) DeleteGroups(ctx context.Context, names []string, deleted func(name string)) error {
	for _, name := range names {
		group, err := c.group(ctx, name)
		if err = cmp.Or(err, group.requireEmpty()); err != nil {
			return err
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		request := &kafka.DeleteGroupsRequest{GroupIDs: []string{name}}
		err := call(ctx, c, c.kafka.DeleteGroups, request, func(response *kafka.DeleteGroupsResponse) error {
			if errors.Is(response.Errors[name], kafka.GroupIdNotFound) {
				return nil // An earlier attempt has worked.
			}
			return response.Errors[name]
		})
		if err != nil {
			return failure("delete group", name, err)
		}
		deleted(name)
	}
	return nil
}

func (g Group) requireEmpty() error {
	if len(g.Members) > 0 {
		return fmt.Errorf("group %q still has members (%d); stop its consumers first", g.Name, len(g.Members))
	}
	return nil
}
