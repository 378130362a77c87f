package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
)

const (
	consumerProtocol  = "consumer"
	sessionTimeout    = 10 * time.Second
	heartbeatInterval = time.Second
	rebalanceTimeout  = 30 * time.Second
	// joinPatience covers the rebalance timeout of Java members, which sets the group's.
	joinPatience = 5 * time.Minute
	leaveTimeout = 5 * time.Second
)

var (
	balancers = []kafka.GroupBalancer{kafka.RangeGroupBalancer{}, kafka.RoundRobinGroupBalancer{}}
	// errPartitionsAdded makes a member rejoin, so that the group assigns them.
	errPartitionsAdded = errors.New("the topic has new partitions")
)

// member is a consumer in a classic group. kafka-go's ConsumerGroup is not used because, as
// leader, it cannot read other clients' subscriptions and creates the topics that they name.
type member struct {
	client       *Client
	group, topic string
	id           string
	generation   int32
}

// readAsMember reads whatever the group assigns, and commits after each flush of the sink.
func (r *reader) readAsMember(ctx context.Context) error {
	m := &member{client: r.client, group: r.options.Group, topic: r.options.Topic}
	defer m.leave(ctx)
	for {
		partitions, err := m.join(ctx)
		if err == nil {
			err = r.readGeneration(ctx, m, partitions)
		}
		switch {
		case errors.Is(err, kafka.UnknownMemberId):
			m.id = ""
		case errors.Is(err, kafka.InconsistentGroupProtocol):
			return fmt.Errorf("the members of group %q use another protocol or assignor than range or roundrobin; stop them, or use another group", m.group)
		case !endsGeneration(err):
			return err
		}
	}
}

func endsGeneration(err error) bool {
	return slices.ContainsFunc([]error{
		kafka.RebalanceInProgress, kafka.IllegalGeneration, kafka.UnknownMemberId, kafka.MemberIDRequired, errPartitionsAdded,
	}, func(target error) bool { return errors.Is(err, target) })
}

func (r *reader) readGeneration(ctx context.Context, m *member, partitions []int32) error {
	generation, end := context.WithCancelCause(ctx)
	var heart sync.WaitGroup
	defer heart.Wait()
	defer end(nil)
	heart.Go(func() { end(m.heartbeat(generation)) })

	all, err := r.client.committed(ctx, m.group)
	if err != nil {
		return err
	}
	committed := all[m.topic]
	if err := r.assign(ctx, partitions, committed); err != nil {
		return err
	}
	for {
		// What has been written out is committed even after Ctrl-C, or the next run would repeat it.
		if !maps.Equal(committed, r.next) && len(r.next) > 0 {
			offsets := groupOffsets{m.topic: r.next}
			if err := r.client.commit(context.WithoutCancel(ctx), m.group, m.id, m.generation, offsets); err != nil {
				return err
			}
			committed = maps.Clone(r.next)
		}
		if r.finished() {
			return nil
		}
		if len(partitions) == 0 {
			<-generation.Done()
		}
		if generation.Err() != nil {
			return context.Cause(generation)
		}
		if err := r.round(generation); err != nil {
			return cmp.Or(context.Cause(generation), err)
		}
	}
}

// join takes part in one rebalance, and returns this member's partitions.
func (m *member) join(ctx context.Context) ([]int32, error) {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{m.topic}}
	var assignment []byte
	step := func(ctx context.Context) error {
		join := kmsg.NewPtrJoinGroupRequest()
		join.Version, join.Group, join.MemberID, join.ProtocolType = 5, m.group, m.id, consumerProtocol
		join.SessionTimeoutMillis = int32(sessionTimeout.Milliseconds())
		join.RebalanceTimeoutMillis = int32(rebalanceTimeout.Milliseconds())
		for _, b := range balancers {
			join.Protocols = append(join.Protocols, kmsg.JoinGroupRequestProtocol{Name: b.ProtocolName(), Metadata: subscription.AppendTo(nil)})
		}
		joined, err := askCoordinator[*kmsg.JoinGroupResponse](ctx, m.client, m.group, join)
		if err != nil {
			return err
		}
		m.id, m.generation = cmp.Or(joined.MemberID, m.id), joined.Generation
		if err := errorOf(joined.ErrorCode, nil); err != nil {
			return err
		}
		assignment, err = m.sync(ctx, joined)
		return err
	}
	// A join may wait long for the other members, so the timeout bounds only the retries.
	err := m.client.retry(ctx, func(context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, joinPatience)
		defer cancel()
		return step(ctx)
	})
	if err != nil {
		return nil, err
	}
	assigned, err := decodeAssignment(assignment)
	return assigned[m.topic], err
}

func (m *member) sync(ctx context.Context, joined *kmsg.JoinGroupResponse) (assignment []byte, err error) {
	request := kmsg.NewPtrSyncGroupRequest()
	request.Version, request.Group, request.MemberID, request.Generation = 3, m.group, m.id, m.generation
	if joined.LeaderID == m.id {
		if request.GroupAssignment, err = m.plan(ctx, joined); err != nil {
			return nil, err
		}
	}
	response, err := askCoordinator[*kmsg.SyncGroupResponse](ctx, m.client, m.group, request)
	if err != nil {
		return nil, err
	}
	return response.MemberAssignment, errorOf(response.ErrorCode, nil)
}

// plan is the leader's work: it shares out every topic that any member subscribes to.
func (m *member) plan(ctx context.Context, joined *kmsg.JoinGroupResponse) (plan []kmsg.SyncGroupRequestGroupAssignment, err error) {
	chosen := slices.IndexFunc(balancers, func(b kafka.GroupBalancer) bool {
		return joined.Protocol != nil && b.ProtocolName() == *joined.Protocol
	})
	if chosen < 0 {
		return nil, kafka.InconsistentGroupProtocol
	}
	var members []kafka.GroupMember
	for _, other := range joined.Members {
		var subscription kmsg.ConsumerMemberMetadata
		if err := subscription.ReadFrom(other.ProtocolMetadata); err != nil {
			return nil, fmt.Errorf("member %q has an unreadable subscription: %w", other.MemberID, err)
		}
		members = append(members, kafka.GroupMember{ID: other.MemberID, Topics: subscription.Topics})
	}
	meta, err := m.client.metadata(ctx)
	if err != nil {
		return nil, err
	}
	var partitions []kafka.Partition
	for _, topic := range meta.Topics {
		partitions = append(partitions, topic.Partitions...)
	}
	shares := balancers[chosen].AssignGroups(members, partitions)
	for _, other := range members {
		var assignment kmsg.ConsumerMemberAssignment
		for topic, ids := range shares[other.ID] {
			share := kmsg.ConsumerMemberAssignmentTopic{Topic: topic}
			for _, id := range ids {
				share.Partitions = append(share.Partitions, int32(id))
			}
			assignment.Topics = append(assignment.Topics, share)
		}
		plan = append(plan, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.ID, MemberAssignment: assignment.AppendTo(nil)})
	}
	return plan, nil
}

// decodeAssignment reads the consumer protocol's assignment, which is empty during a rebalance.
func decodeAssignment(encoded []byte) (map[string][]int32, error) {
	assigned := map[string][]int32{}
	if len(encoded) == 0 {
		return assigned, nil
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(encoded); err != nil {
		return assigned, fmt.Errorf("the group's leader wrote an unreadable assignment: %w", err)
	}
	for _, t := range assignment.Topics {
		assigned[t.Topic] = append(assigned[t.Topic], t.Partitions...)
	}
	return assigned, nil
}

// heartbeat keeps the member alive, and returns why its generation is over.
func (m *member) heartbeat(ctx context.Context) error {
	known, err := m.client.partitions(ctx, m.topic)
	// kafka-go's own call reads the answer's fields in the wrong order, and so never sees an error.
	request := &kmsg.HeartbeatRequest{Version: 3, Group: m.group, MemberID: m.id, Generation: m.generation}
	for err == nil {
		if !wake.Sleep(ctx, heartbeatInterval) {
			return ctx.Err()
		}
		err = m.client.retry(ctx, func(ctx context.Context) error {
			if leaders, err := m.client.layout(ctx, m.topic); err == nil && len(leaders) > len(known) {
				return errPartitionsAdded
			}
			response, err := askCoordinator[*kmsg.HeartbeatResponse](ctx, m.client, m.group, request)
			if err != nil {
				return err
			}
			return errorOf(response.ErrorCode, nil)
		})
	}
	return err
}

// leave hands the partitions back at once. If it fails, the session timeout does the same later.
func (m *member) leave(ctx context.Context) {
	if m.id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_, _ = m.client.kafka.LeaveGroup(ctx, &kafka.LeaveGroupRequest{GroupID: m.group, Members: []kafka.LeaveGroupRequestMember{{ID: m.id}}})
}
