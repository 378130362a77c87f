package records

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/segment"
)

// These timestamps in a request have special meanings.
const (
	latestOffset        = -1
	earliestOffset      = -2
	maxTimestampOffset  = -3
	earliestLocalOffset = -4
	latestTieredOffset  = -5
	pendingUploadOffset = -6
)

const (
	parallelSeeks = 16
	// listsEpochsSince is the first version whose answers have a leader epoch.
	listsEpochsSince = 4
)

// specialSince is the first version that has each special timestamp.
var specialSince = map[int64]int16{
	latestOffset: 0, earliestOffset: 0, maxTimestampOffset: 7,
	earliestLocalOffset: 8, latestTieredOffset: 9, pendingUploadOffset: 11,
}

func authorizeListOffsets(*auth.Checker, *kmsg.ListOffsetsRequest) api.Decision {
	return api.Decision{Topics: api.DescribeTopic}
}

// listOffsets finds offsets by time. It answers the special values about tiered storage as a Kafka broker without
// tiered storage does, because to a client the whole log is local.
func (h *Handlers) listOffsets(
	ctx context.Context, c *api.Call, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse,
) {
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	confirmErr := h.confirmLeadership(ctx)
	find := h.newFinder(c)
	mentions := map[model.TopicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			mentions[model.TopicPartition{Topic: t.Topic, Partition: p.Partition}]++
		}
	}

	var seeks errgroup.Group
	seeks.SetLimit(parallelSeeks)
	var earliest earliestQueries
	var byTime timeQueries
	committedOnly := req.IsolationLevel == readCommitted
	for _, t := range req.Topics {
		t.Partitions, _ = api.Distinct(t.Partitions, func(p kmsg.ListOffsetsRequestTopicPartition) int32 {
			return p.Partition
		})
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answers[i] = kmsg.NewListOffsetsResponseTopicPartition()
			answers[i].Partition = p.Partition
			var partition *tiering.Partition
			err := confirmErr
			since, special := specialSince[p.Timestamp]
			if mentions[model.TopicPartition{Topic: t.Topic, Partition: p.Partition}] > 1 {
				err = kerr.InvalidRequest
			} else if p.Timestamp < 0 && (!special || req.Version < since) {
				err = kerr.UnsupportedVersion
			} else if err == nil {
				_, partition, err = find.find(ctx, api.TopicRef{Name: t.Topic}, p.Partition, p.CurrentLeaderEpoch)
			}
			if err != nil {
				answers[i].ErrorCode = readErrorCode(err)
				continue
			}
			answer := offsetAnswer{&answers[i], req.Version == 0 && p.MaxNumOffsets > 0}
			wantsStart := p.Timestamp == earliestOffset || p.Timestamp == earliestLocalOffset
			if wantsStart && req.Version >= listsEpochsSince {
				earliest.add(partition, answer)
				continue
			}
			if p.Timestamp >= 0 {
				seek := tiering.Seek{Partition: partition, Timestamp: p.Timestamp, CommittedOnly: committedOnly}
				byTime.add(&seek, answer)
				continue
			}
			seeks.Go(func() error {
				answer.set(seekSpecial(ctx, partition, p.Timestamp, committedOnly))
				return nil
			})
		}
	}
	earliest.answer(ctx, h.Log)
	byTime.answer(ctx, h.Log)
	_ = seeks.Wait() // Each seek puts its error in the response.
}

// offsetAnswer is one partition's place in a response.
type offsetAnswer struct {
	*kmsg.ListOffsetsResponseTopicPartition
	// asList asks for the offset in the form of version 0.
	asList bool
}

func (a offsetAnswer) set(stamp segment.Stamp, found bool, err error) {
	if a.ErrorCode = readErrorCode(err); err != nil || !found {
		return
	}
	a.Offset, a.Timestamp, a.LeaderEpoch = stamp.Offset, stamp.Timestamp, stamp.LeaderEpoch
	if a.asList {
		a.OldStyleOffsets = []int64{stamp.Offset}
	}
}

// earliestQueries gathers the partitions whose log start is asked for, so that their epochs cost one query. The epoch
// must be that of the first record, because librdkafka commits no position whose epoch is below its last commit's.
type earliestQueries struct {
	partitions []*tiering.Partition
	answers    []offsetAnswer
}

func (q *earliestQueries) add(partition *tiering.Partition, answer offsetAnswer) {
	q.partitions, q.answers = append(q.partitions, partition), append(q.answers, answer)
}

func (q *earliestQueries) answer(ctx context.Context, log *tiering.Log) {
	for i, start := range log.LogStarts(ctx, q.partitions) {
		q.answers[i].set(segment.Stamp{Offset: start.Offset, Timestamp: -1, LeaderEpoch: start.Epoch}, true, start.Err)
	}
}

// timeQueries gathers the searches by time, so that they share their statements and GETs.
type timeQueries struct {
	seeks   []*tiering.Seek
	answers []offsetAnswer
}

func (q *timeQueries) add(seek *tiering.Seek, answer offsetAnswer) {
	q.seeks, q.answers = append(q.seeks, seek), append(q.answers, answer)
}

func (q *timeQueries) answer(ctx context.Context, log *tiering.Log) {
	log.Seek(ctx, q.seeks...)
	for i, seek := range q.seeks {
		q.answers[i].set(seek.Stamp, seek.Found, seek.Err)
	}
}

// seekSpecial answers for a timestamp that has a special meaning.
func seekSpecial(
	ctx context.Context, p *tiering.Partition, timestamp int64, committedOnly bool,
) (segment.Stamp, bool, error) {
	bounds, err := p.Bounds()
	switch timestamp {
	case latestOffset:
		return segment.Stamp{Offset: bounds.Limit(committedOnly), Timestamp: -1, LeaderEpoch: p.EndEpoch()}, true, err
	case earliestOffset:
		// Only the versions that have no epoch in their answer come here.
		return segment.Stamp{Offset: bounds.LogStart, Timestamp: -1, LeaderEpoch: noEpoch}, true, err
	case maxTimestampOffset:
		return p.Newest(ctx, committedOnly)
	default:
		// These are latestTieredOffset and pendingUploadOffset.
		return segment.Stamp{}, false, err
	}
}
