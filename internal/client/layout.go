package client

import (
	"cmp"
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/metadata/model"
)

// Layout is a cluster's topics and their leaders at one moment. It serves callers that work on thousands of partitions
// at once.
type Layout struct {
	ClusterID string
	Topics    map[string]TopicLayout
}

// TopicLayout is one topic of a Layout.
type TopicLayout struct {
	// ID is zero before Kafka 2.8.
	ID       [16]byte
	Internal bool
	Replicas int
	// Leaders has an entry for each partition.
	Leaders []Leader
}

// Leader is the broker that leads a partition, and the partition's epoch. Either may be -1.
type Leader struct{ Node, Epoch int32 }

// Leader returns the leader of a partition, which need not exist.
func (l Layout) Leader(p model.TopicPartition) Leader {
	if leaders := l.Topics[p.Topic].Leaders; int(p.Partition) < len(leaders) {
		return leaders[p.Partition]
	}
	return Leader{Node: noLeader, Epoch: -1}
}

// Layout asks for the layout. It names no topic, so no version of Kafka creates one.
func (c *Client) Layout(ctx context.Context) (layout Layout, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		layout, err = c.fetchLayout(ctx)
		return err
	})
	return layout, err
}

func (c *Client) fetchLayout(ctx context.Context) (Layout, error) {
	meta, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.requests)
	if err != nil || len(meta.Brokers) == 0 {
		// A broker that has just started lists no brokers, and no topics.
		return Layout{}, cmp.Or[error](err, kerr.LeaderNotAvailable)
	}
	c.dialer.remember(meta.Brokers)
	layout := Layout{ClusterID: *cmp.Or(meta.ClusterID, new("")), Topics: map[string]TopicLayout{}}
	for _, t := range meta.Topics {
		if t.Topic == nil || len(t.Partitions) == 0 {
			continue
		}
		topic := TopicLayout{ID: t.TopicID, Internal: t.IsInternal, Leaders: make([]Leader, len(t.Partitions))}
		for _, p := range t.Partitions {
			if p.Partition < 0 || int(p.Partition) >= len(topic.Leaders) {
				return Layout{}, kerr.LeaderNotAvailable
			}
			topic.Leaders[p.Partition] = Leader{Node: p.Leader, Epoch: p.LeaderEpoch}
			topic.Replicas = max(topic.Replicas, len(p.Replicas))
		}
		layout.Topics[*t.Topic] = topic
	}
	return layout, nil
}

// WithLayout calls step with a fresh layout, and repeats both while the error is transient.
func (c *Client) WithLayout(ctx context.Context, step func(context.Context, Layout) error) error {
	return c.retry(ctx, func(ctx context.Context) error {
		layout, err := c.fetchLayout(ctx)
		if err != nil {
			return err
		}
		return step(ctx, layout)
	})
}

// SpansOf returns what each of the partitions holds, up to its high watermark.
func (c *Client) SpansOf(ctx context.Context, partitions []model.TopicPartition) (
	spans map[model.TopicPartition]Span, err error,
) {
	err = c.WithLayout(ctx, func(ctx context.Context, layout Layout) (err error) {
		spans, err = c.TrySpans(ctx, layout, partitions)
		return err
	})
	return spans, err
}

// TrySpans is one attempt of SpansOf. Beside an error, it returns the spans that it has got.
func (c *Client) TrySpans(
	ctx context.Context, layout Layout, partitions []model.TopicPartition,
) (map[model.TopicPartition]Span, error) {
	starts, startsErr := c.tryOffsets(ctx, layout, partitions, earliest, readUncommitted)
	ends, endsErr := c.tryOffsets(ctx, layout, partitions, latest, readUncommitted)
	spans := make(map[model.TopicPartition]Span, len(ends))
	for p, end := range ends {
		if start, listed := starts[p]; listed {
			spans[p] = Span{Start: start, End: end}
		}
	}
	return spans, reword(cmp.Or(startsErr, endsErr))
}

// StableEnds returns where each partition ends for a consumer at read_committed.
func (c *Client) StableEnds(ctx context.Context, partitions []model.TopicPartition) (
	ends map[model.TopicPartition]int64, err error,
) {
	err = c.WithLayout(ctx, func(ctx context.Context, layout Layout) (err error) {
		ends, err = c.tryOffsets(ctx, layout, partitions, latest, readCommitted)
		return err
	})
	return ends, err
}

// tryOffsets asks each leader once. The request names the leader's epoch, so that a deposed one does not answer.
func (c *Client) tryOffsets(
	ctx context.Context, layout Layout, partitions []model.TopicPartition, timestamp int64, isolation int8,
) (map[model.TopicPartition]int64, error) {
	requests := map[int32]*kmsg.ListOffsetsRequest{}
	for _, p := range partitions {
		leader := layout.Leader(p)
		request := requests[leader.Node]
		if request == nil {
			request = kmsg.NewPtrListOffsetsRequest()
			request.IsolationLevel = isolation
			requests[leader.Node] = request
		}
		if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != p.Topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{
			Partition: p.Partition, CurrentLeaderEpoch: leader.Epoch, Timestamp: timestamp,
		})
	}
	var mu sync.Mutex
	var calls errgroup.Group
	offsets := make(map[model.TopicPartition]int64, len(partitions))
	for node, request := range requests {
		calls.Go(func() error {
			if node == noLeader {
				return kerr.LeaderNotAvailable
			}
			response, err := request.RequestWith(ctx, c.requests.Broker(int(node)))
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, t := range response.Topics {
				for _, p := range t.Partitions {
					if err = cmp.Or(err, errorOf(p.ErrorCode, nil)); p.ErrorCode == 0 && p.Offset >= 0 {
						offsets[model.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = p.Offset
					}
				}
			}
			return err
		})
	}
	err := calls.Wait()
	if err == nil && len(offsets) < len(partitions) {
		err = kerr.OffsetNotAvailable
	}
	return offsets, err
}

// Sizes returns the bytes of every partition, by its largest replica.
func (c *Client) Sizes(ctx context.Context) (map[model.TopicPartition]int64, error) {
	sizes := map[model.TopicPartition]int64{}
	err := ask(ctx, c, kmsg.NewPtrDescribeLogDirsRequest(), func(response *kmsg.DescribeLogDirsResponse) error {
		for _, dir := range response.Dirs {
			for _, t := range dir.Topics {
				for _, p := range t.Partitions {
					at := model.TopicPartition{Topic: t.Topic, Partition: p.Partition}
					sizes[at] = max(sizes[at], p.Size)
				}
			}
		}
		return errorOf(response.ErrorCode, nil)
	})
	return sizes, err
}
