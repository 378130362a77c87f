package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/model"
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
	for _, f := range s.readOffsets(ctx, req, groups...) {
		resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: f.query.Group, Topics: f.topics, ErrorCode: groupCode(f.err)})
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
	read := s.readOffsets(ctx, req, g)[0]
	topics, err := read.topics, read.err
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

// offsetRead is one group's part of a request.
type offsetRead struct {
	query model.OffsetQuery
	// unstable are the offsets that an open transaction may replace, if the request withholds those.
	unstable map[model.TopicPartition]bool
	topics   []topicOffsets
	err      error
}

// readOffsets reads the offsets of all the groups that pass their checks at once.
func (s *Server) readOffsets(ctx context.Context, req *kmsg.OffsetFetchRequest, groups ...kmsg.OffsetFetchRequestGroup) []offsetRead {
	reads := make([]offsetRead, len(groups))
	var admitted []*offsetRead
	var queries []model.OffsetQuery
	for i, g := range groups {
		r := &reads[i]
		if r.err = s.prepareOffsetRead(ctx, req, g, r); r.err == nil {
			admitted, queries = append(admitted, r), append(queries, r.query)
		}
	}
	if len(queries) == 0 {
		return reads
	}
	stored, err := s.groups.Fetch(ctx, queries...)
	for i, r := range admitted {
		if err != nil {
			r.topics, r.err = nil, err
		} else {
			r.fill(stored[i], req.Version >= 10)
		}
	}
	return reads
}

// prepareOffsetRead looks for unstable offsets before the offsets are read: a
// transaction that commits in between is then seen.
func (s *Server) prepareOffsetRead(ctx context.Context, req *kmsg.OffsetFetchRequest, g kmsg.OffsetFetchRequestGroup, r *offsetRead) (err error) {
	if r.query.Group = g.Group; len(g.Group) > group.MaxIDBytes {
		return group.ErrInvalidID
	}
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	if req.RequireStable {
		pending, err := s.member.Session().Transactions.UnstableOffsets(ctx, g.Group)
		if err != nil {
			return err
		}
		r.unstable = map[model.TopicPartition]bool{}
		for _, at := range pending {
			r.unstable[at] = true
		}
	}
	if g.MemberID != nil || g.MemberEpoch >= 0 {
		if err := s.groups.CheckFetch(ctx, g.Group, *cmp.Or(g.MemberID, new("")), g.MemberEpoch); err != nil {
			return err
		}
	}
	if g.Topics != nil {
		r.topics, r.query.Topics, err = s.blankOffsets(ctx, g.Topics, req.Version >= 10)
	}
	return err
}

// blankOffsets returns an answer with no offsets yet, and the names of its topics, which are not nil.
func (s *Server) blankOffsets(ctx context.Context, wanted []wantedOffsets, byID bool) ([]topicOffsets, []string, error) {
	answers, names := make([]topicOffsets, len(wanted)), make([]string, len(wanted))
	topics := s.offsetTopics(nil, true) // Its guard works on the answer.
	for i, t := range wanted {
		var code int16
		if byID {
			var topic *model.Topic
			if topic, code = topics.find(ctx, "", t.TopicID, 0); topic != nil {
				t.Topic = topic.Name
			} else if code != kerr.UnknownTopicID.Code {
				return nil, nil, cmp.Or(topics.err, kerr.ErrorForCode(code))
			}
		}
		answers[i], names[i] = noOffsets(t, code), t.Topic
	}
	return answers, names, nil
}

func (r *offsetRead) fill(stored []model.FetchedOffset, byID bool) {
	if r.query.Topics == nil {
		r.topics = allOffsets(stored)
	} else {
		fillOffsets(r.topics, stored, byID)
	}
	for _, t := range r.topics {
		for i, p := range t.Partitions {
			if r.unstable[model.TopicPartition{Topic: t.Topic, Partition: p.Partition}] {
				t.Partitions[i] = noOffset(p.Partition, kerr.UnstableOffsetCommit.Code)
			}
		}
	}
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

func asFetched(o model.FetchedOffset) fetchedOffset {
	return fetchedOffset{Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata}
}

// fillOffsets puts the stored offsets in their places. A partition that is
// asked for again gets its offset without the metadata, which may be large.
func fillOffsets(answers []topicOffsets, stored []model.FetchedOffset, byID bool) {
	type place struct {
		topic     string
		partition int32
	}
	at := make(map[place]model.FetchedOffset, len(stored))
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
}

func allOffsets(stored []model.FetchedOffset) []topicOffsets {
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
