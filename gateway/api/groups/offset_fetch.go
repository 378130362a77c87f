package groups

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

type (
	wantedOffsets = kmsg.OffsetFetchRequestGroupTopic
	topicOffsets  = kmsg.OffsetFetchResponseGroupTopic
	fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition
)

// authorizeOffsetFetch checks topics in the response, where those that were asked for by id have their names.
func authorizeOffsetFetch(acl *auth.Checker, req *kmsg.OffsetFetchRequest) api.Decision {
	if req.Version < 8 {
		return authorizeOffsetFetchOneGroup(acl, req)
	}
	idOf := func(asked kmsg.OffsetFetchRequestGroup) string { return asked.Group }
	req.Groups, _ = api.Distinct(req.Groups, idOf)
	denied := api.Filter(&req.Groups, func(asked kmsg.OffsetFetchRequestGroup) bool {
		return acl.Allows(access.Describe, access.Group, asked.Group)
	})
	return api.EditResponse(func(resp *kmsg.OffsetFetchResponse) {
		for i := range resp.Groups {
			if req.Groups[i].Topics == nil {
				api.Filter(&resp.Groups[i].Topics, func(t topicOffsets) bool { return acl.Sees(t.Topic) })
			}
			for _, t := range resp.Groups[i].Topics {
				unknownID := req.Version >= 10 && t.Topic == ""
				if !unknownID && !acl.Allows(access.Describe, access.Topic, t.Topic) {
					for j, p := range t.Partitions {
						t.Partitions[j] = noOffset(p.Partition, api.TopicDenied)
					}
				}
			}
		}
		for _, asked := range denied {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{
				Group: asked.Group, ErrorCode: api.GroupDenied,
			})
		}
	})
}

func authorizeOffsetFetchOneGroup(acl *auth.Checker, req *kmsg.OffsetFetchRequest) api.Decision {
	denial := acl.Require(access.Describe, access.Group, req.Group)
	if denial != nil && req.Version >= 2 {
		return api.RefuseIf(req, denial)
	}
	// Older versions have a place for an error only in each partition.
	code := api.TopicDenied
	if denial != nil {
		code = denial.Code
	}
	denied := api.Filter(&req.Topics, func(t kmsg.OffsetFetchRequestTopic) bool {
		return denial == nil && acl.Allows(access.Describe, access.Topic, t.Topic)
	})
	return api.EditResponse(func(resp *kmsg.OffsetFetchResponse) {
		api.Filter(&resp.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return acl.Sees(t.Topic) })
		for _, t := range denied {
			refused := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				refused.Partitions = append(refused.Partitions,
					kmsg.OffsetFetchResponseTopicPartition(noOffset(index, code)))
			}
			resp.Topics = append(resp.Topics, refused)
		}
	})
}

// offsetFetch reads committed offsets from Postgres, whichever broker coordinates the groups. From v2 a null list of
// topics means all, v8 takes several groups, v9 checks a member's epoch (KIP-848), and v10 names topics by id.
func (h *Handlers) offsetFetch(
	ctx context.Context, _ *api.Call, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse,
) {
	if req.Version < 8 {
		h.offsetFetchOneGroup(ctx, req, resp)
		return
	}
	groups, _ := api.Distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group })
	for _, f := range h.readOffsets(ctx, req, groups...) {
		resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{
			Group: f.query.Group, Topics: f.topics, ErrorCode: api.CoordinatorCode(f.err),
		})
	}
}

// offsetFetchOneGroup translates the layout from before v8.
func (h *Handlers) offsetFetchOneGroup(
	ctx context.Context, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse,
) {
	g := kmsg.OffsetFetchRequestGroup{Group: req.Group, MemberEpoch: -1}
	if req.Topics != nil || req.Version < 2 {
		g.Topics = []wantedOffsets{}
	}
	for _, t := range req.Topics {
		g.Topics = append(g.Topics, wantedOffsets{Topic: t.Topic, Partitions: t.Partitions})
	}
	read := h.readOffsets(ctx, req, g)[0]
	topics, err := read.topics, read.err
	if resp.ErrorCode = api.CoordinatorCode(err); err != nil && req.Version < 2 {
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
}

// offsetRead is one group's part of a request.
type offsetRead struct {
	query model.OffsetQuery
	// unstable are the offsets that an open transaction may replace, if the request asks for stable ones.
	unstable map[model.TopicPartition]bool
	topics   []topicOffsets
	err      error
}

// readOffsets checks each group, and then reads the offsets of all that pass in one query.
func (h *Handlers) readOffsets(
	ctx context.Context, req *kmsg.OffsetFetchRequest, groups ...kmsg.OffsetFetchRequestGroup,
) []offsetRead {
	reads := make([]offsetRead, len(groups))
	var admitted []*offsetRead
	var queries []model.OffsetQuery
	for i, g := range groups {
		r := &reads[i]
		if r.err = h.prepareOffsetRead(ctx, req, g, r); r.err == nil {
			admitted, queries = append(admitted, r), append(queries, r.query)
		}
	}
	if len(queries) == 0 {
		return reads
	}
	stored, err := h.Groups.Fetch(ctx, queries...)
	for i, r := range admitted {
		if err != nil {
			r.topics, r.err = nil, err
		} else {
			r.fill(stored[i], req.Version >= 10)
		}
	}
	return reads
}

// prepareOffsetRead checks one group, and builds its query. It looks for unstable offsets before the offsets are read,
// so that a transaction which commits in between is seen.
func (h *Handlers) prepareOffsetRead(
	ctx context.Context, req *kmsg.OffsetFetchRequest, g kmsg.OffsetFetchRequestGroup, r *offsetRead,
) (err error) {
	if r.query.Group = g.Group; len(g.Group) > group.MaxIDBytes {
		return group.ErrInvalidID
	}
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	if req.RequireStable {
		pending, err := h.Transactions.UnstableOffsets(ctx, g.Group)
		if err != nil {
			return err
		}
		r.unstable = map[model.TopicPartition]bool{}
		for _, at := range pending {
			r.unstable[at] = true
		}
	}
	if g.MemberID != nil || g.MemberEpoch >= 0 {
		if err := h.Groups.CheckFetch(ctx, g.Group, *cmp.Or(g.MemberID, new("")), g.MemberEpoch); err != nil {
			return err
		}
	}
	if g.Topics != nil {
		r.topics, r.query.Topics, err = h.blankOffsets(ctx, g.Topics, req.Version >= 10)
	}
	return err
}

// blankOffsets returns an answer that has no offsets yet, and the names of its topics, which are never nil.
func (h *Handlers) blankOffsets(
	ctx context.Context, wanted []wantedOffsets, byID bool,
) ([]topicOffsets, []string, error) {
	answers, names := make([]topicOffsets, len(wanted)), make([]string, len(wanted))
	topics := api.NewTopicFinder(h.Member, new(api.Call)) // This API's rule checks topics in the response instead.
	for i, t := range wanted {
		var code int16
		if byID {
			topic, err := topics.Find(ctx, api.TopicRef{ID: t.TopicID, ByID: true}, 0)
			if code = api.CoordinatorCode(err); err == nil {
				t.Topic = topic.Name
			} else if code != kerr.UnknownTopicID.Code {
				return nil, nil, err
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

// fillOffsets puts the stored offsets in their places. If a partition is asked for more than once, only its first
// answer has the metadata, which may be large.
func fillOffsets(answers []topicOffsets, stored []model.FetchedOffset, byID bool) {
	at := make(map[model.TopicPartition]model.FetchedOffset, len(stored))
	for _, o := range stored {
		at[model.TopicPartition{Topic: o.TopicName, Partition: o.Partition}] = o
	}
	for _, t := range answers {
		for i, p := range t.Partitions {
			key := model.TopicPartition{Topic: t.Topic, Partition: p.Partition}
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
