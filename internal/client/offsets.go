package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// noGeneration marks a commit from outside the group. A broker accepts that only while the group has no members.
const noGeneration = -1

// byPartition holds a value for each topic and partition.
type byPartition[V any] map[string]map[int32]V

func (m byPartition[V]) set(topic string, partition int32, value V) {
	if m[topic] == nil {
		m[topic] = map[int32]V{}
	}
	m[topic][partition] = value
}

type groupOffsets = byPartition[int64]

// Reset says where to move a group's offsets.
type Reset struct {
	Group string
	// Topics defaults to those in which the group has offsets, and Partitions to all of each.
	Topics     []string
	Partitions []int
	To         Position
	// Create allows a group that does not exist yet.
	Create bool
	DryRun bool
}

// Move is the change of one partition's offset. From is nil if there was none.
type Move struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from_offset"`
	To        int64  `json:"to_offset"`
}

// ResetOffsets moves the offsets of a group that has no members.
func (c *Client) ResetOffsets(ctx context.Context, reset Reset) ([]Move, error) {
	group, err := c.group(ctx, reset.Group)
	if err != nil && (!reset.Create || !errors.Is(err, errNotFound)) {
		return nil, err
	}
	if err := group.requireEmpty(); err != nil && !reset.DryRun {
		return nil, err
	}
	moves, err := c.planReset(ctx, reset)
	if err != nil || reset.DryRun {
		return moves, err
	}
	offsets := groupOffsets{}
	for _, move := range moves {
		offsets.set(move.Topic, move.Partition, move.To)
	}
	err = c.commit(ctx, reset.Group, "", noGeneration, offsets)
	if endsGeneration(err) {
		err = errors.New("a consumer has just joined; stop it first")
	}
	return moves, failure("reset group", reset.Group, err)
}

func (c *Client) planReset(ctx context.Context, reset Reset) (moves []Move, err error) {
	committed, err := c.committed(ctx, reset.Group)
	if err != nil {
		return nil, failure("reset group", reset.Group, err)
	}
	topics := slices.Compact(slices.Sorted(slices.Values(reset.Topics)))
	if len(topics) == 0 {
		topics = sortedKeys(committed)
	}
	if len(topics) == 0 {
		return nil, fmt.Errorf("group %q has no offsets yet; name a topic with --topic", reset.Group)
	}
	for _, topic := range topics {
		partitions, err := c.partitions(ctx, topic, reset.Partitions...)
		if err != nil {
			return nil, err
		}
		spans, err := c.spans(ctx, topic, partitions, readUncommitted)
		if err != nil {
			return nil, err
		}
		targets, err := c.resolve(ctx, topic, spans, reset.To, readUncommitted)
		if err != nil {
			return nil, err
		}
		for _, p := range partitions {
			move := Move{Topic: topic, Partition: p, To: targets[p]}
			if offset, ok := committed[topic][p]; ok {
				move.From = &offset
			}
			moves = append(moves, move)
		}
	}
	return moves, nil
}

// committed returns all of a group's offsets.
func (c *Client) committed(ctx context.Context, group string) (offsets groupOffsets, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		offsets, err = c.fetchCommitted(ctx, group)
		return err
	})
	return offsets, err
}

// fetchCommitted is one attempt of committed.
func (c *Client) fetchCommitted(ctx context.Context, group string) (groupOffsets, error) {
	response, err := c.kafka.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: group})
	if err != nil {
		return nil, err
	}
	offsets, err := groupOffsets{}, response.Error
	for topic, partitions := range response.Topics {
		for _, p := range partitions {
			if err = cmp.Or(err, p.Error); p.CommittedOffset >= 0 {
				offsets.set(topic, int32(p.Partition), p.CommittedOffset)
			}
		}
	}
	return offsets, err
}

// commit stores a group's offsets. It does not use kafka-go's own call, which claims leader epoch 0 for every offset.
// On Kafka, a consumer would take that for a truncated log and go back to the end of that epoch.
func (c *Client) commit(ctx context.Context, group, member string, generation int32, offsets groupOffsets) error {
	request := &kmsg.OffsetCommitRequest{Group: group, MemberID: member, Generation: generation}
	for topic, partitions := range offsets {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for p, offset := range partitions {
			commit := kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: -1}
			t.Partitions = append(t.Partitions, commit)
		}
		request.Topics = append(request.Topics, t)
	}
	return c.sendCommit(ctx, request)
}

func (c *Client) sendCommit(ctx context.Context, request *kmsg.OffsetCommitRequest) error {
	return ask(ctx, c, request, func(response *kmsg.OffsetCommitResponse) (err error) {
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				err = cmp.Or(err, errorOf(p.ErrorCode, nil))
			}
		}
		return err
	})
}
