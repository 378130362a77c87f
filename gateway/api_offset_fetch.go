package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata"
)

// offsetFetchAPI reads committed offsets from Postgres, for any broker's groups.
// From v2 null topics mean all, v8 takes several groups, v9 checks a member's
// epoch (KIP-848), and v10 names topics by id.
func offsetFetchAPI() *api { return newAPI(kmsg.OffsetFetch, 10, (*Server).offsetFetch) }

type (
	wantedOffsets = kmsg.OffsetFetchRequestGroupTopic
	topicOffsets  = kmsg.OffsetFetchResponseGroupTopic
	fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition
)

func (s *Server) offsetFetch(ctx context.Context, _ *call, req *kmsg.OffsetFetchRequest) (*kmsg.OffsetFetchResponse, error) {
	if req.Version < 8 {
		return s.offsetFetchOneGroup(ctx, req), nil
	}
	resp := kmsg.NewPtrOffsetFetchResponse()
	groups, _ := distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	for _, g := range groups {
		topics, err := s.stableOffsets(ctx, req, g)
		resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, Topics: topics, ErrorCode: groupCode(err)})
	}
	return resp, nil
}

// offsetFetchOneGroup translates the layout from before v8.
func (s *Server) offsetFetchOneGroup(ctx context.Context, req *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	g := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 {
		g.Topics = []wantedOffsets{}
	}
	for _, t := range req.Topics {
		g.Topics = append(g.Topics, wantedOffsets{Topic: t.Topic, Partitions: t.Partitions})
	}
	topics, err := s.stableOffsets(ctx, req, g)
	resp := kmsg.NewPtrOffsetFetchResponse()
	if resp.ErrorCode = groupCode(err); err != nil && req.Version < 2 {
		for _, t := range g.Topics {
			topics = append(topics, noOffsets(t, resp.ErrorCode))
		}
	}
	for _, t := range topics {
		out := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

// stableOffsets withholds, if asked to, the offsets that an open transaction may
// replace. It looks for those first: one that commits in between is then seen.
func (s *Server) stableOffsets(ctx context.Context, req *kmsg.OffsetFetchRequest, g kmsg.OffsetFetchRequestGroup) ([]topicOffsets, error) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	unstable := map[metadata.TopicPartition]bool{}
	if req.RequireStable {
		pending, err := s.member.Session().UnstableOffsets(ctx, g.Group)
		if err != nil {
			return nil, err
		}
		for _, at := range pending {
			unstable[at] = true
		}
	}
	topics, err := s.groupOffsets(ctx, g, req.Version >= 10)
	for _, t := range topics {
		for i, p := range t.Partitions {
			if unstable[metadata.TopicPartition{Topic: t.Topic, Partition: p.Partition}] {
				t.Partitions[i] = noOffset(p.Partition, kerr.UnstableOffsetCommit.Code)
			}
		}
	}
	return topics, err
}

func (s *Server) groupOffsets(ctx context.Context, g kmsg.OffsetFetchRequestGroup, byID bool) ([]topicOffsets, error) {
	if g.MemberID != nil || g.MemberEpoch >= 0 {
		if err := s.groups.CheckFetch(ctx, g.Group, *cmp.Or(g.MemberID, new("")), g.MemberEpoch); err != nil {
			return nil, err
		}
	}
	if g.Topics == nil {
		stored, err := s.groups.Fetch(ctx, g.Group, nil)
		return allOffsets(stored), err
	}
	answers := make([]topicOffsets, len(g.Topics))
	names := []string{}
	topics := s.offsetTopics(nil, true) // Its guard works on the answer.
	for i, t := range g.Topics {
		var code int16
		if byID {
			var topic *metadata.Topic
			if topic, code = topics.find(ctx, "", t.TopicID, 0); topic != nil {
				t.Topic = topic.Name
			} else if code != kerr.UnknownTopicID.Code {
				return nil, topics.err
			}
		}
		answers[i], names = noOffsets(t, code), append(names, t.Topic)
	}
	stored, err := s.groups.Fetch(ctx, g.Group, names)
	if err != nil {
		return nil, err
	}
	return fillOffsets(answers, stored, byID), nil
}

func noOffsets(t wantedOffsets, code int16) topicOffsets {
	out := topicOffsets{Topic: t.Topic, TopicID: t.TopicID}
	for _, index := range t.Partitions {
		out.Partitions = append(out.Partitions, noOffset(index, code))
	}
	return out
}

func noOffset(index int32, code int16) fetchedOffset {
	return fetchedOffset{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
}

func asFetched(o metadata.FetchedOffset) fetchedOffset {
	return fetchedOffset{Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata}
}

// fillOffsets puts the stored offsets in their places. A partition that is
// asked for again gets its offset without the metadata, which may be large.
func fillOffsets(answers []topicOffsets, stored []metadata.FetchedOffset, byID bool) []topicOffsets {
	type place struct {
		topic     string
		partition int32
	}
	at := make(map[place]metadata.FetchedOffset, len(stored))
	for _, o := range stored {
		at[place{o.TopicName, o.Partition}] = o
	}
	for _, t := range answers {
		for i, p := range t.Partitions {
			key := place{t.Topic, p.Partition}
			if o, ok := at[key]; ok && (!byID || o.Topic == t.TopicID) {
				t.Partitions[i] = asFetched(o)
				o.Metadata = ""
				at[key] = o
			}
		}
	}
	return answers
}

func allOffsets(stored []metadata.FetchedOffset) []topicOffsets {
	var topics []topicOffsets
	for i, o := range stored {
		if i == 0 || o.Topic != stored[i-1].Topic {
			topics = append(topics, topicOffsets{Topic: o.TopicName, TopicID: o.Topic})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, asFetched(o))
	}
	return topics
}
