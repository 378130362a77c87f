package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/brokers"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// metadataRefreshTimeout is how long a Metadata request waits for a slow database before it gets a stale answer.
const metadataRefreshTimeout = time.Second

// These have a bit for every operation that applies to the resource. The API's rule clears those that are not allowed.
const (
	topicOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate |
		1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	clusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs |
		1<<kmsg.ACLOperationIdempotentWrite
)

// authorizeMetadata mostly edits the response, where the topics that were asked for by id have their names.
func (h *Handlers) authorizeMetadata(acl *auth.Checker, req *kmsg.MetadataRequest) api.Decision {
	asked, _ := api.Distinct(req.Topics, metadataRef)
	decision := api.EditResponse(func(resp *kmsg.MetadataResponse) {
		acl.MaskOperations(&resp.AuthorizedOperations, access.Cluster, access.ClusterName)
		if len(asked) == 0 {
			api.Filter(&resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return acl.Sees(*t.Topic) })
		}
		for i := range resp.Topics {
			t := &resp.Topics[i]
			if t.Topic == nil || t.ErrorCode == kerr.InvalidRequest.Code {
				continue // Such an entry only repeats the request.
			}
			notCreated := t.ErrorCode != 0 && h.autoCreates(req)
			if acl.Allows(access.Describe, access.Topic, *t.Topic) && (!notCreated || acl.AllowsCreating(*t.Topic)) {
				acl.MaskOperations(&t.AuthorizedOperations, access.Topic, *t.Topic)
				continue
			}
			*t = missingTopicMetadata(metadataRef(asked[i]), false)
			t.ErrorCode = api.TopicDenied
		}
	})
	// The handler checks only the topics that it is about to create.
	decision.Topics = func(acl *auth.Checker, ref api.TopicRef, _ *model.Topic) *kerr.Error {
		if acl.Sees(ref.Name) && acl.AllowsCreating(ref.Name) {
			return nil
		}
		return kerr.TopicAuthorizationFailed
	}
	return decision
}

// metadata lists the brokers, and the leaders of the topics' partitions. brokers.ReplicaLists explains the replicas.
func (h *Handlers) metadata(ctx context.Context, c *api.Call, req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	leased, staleErr := h.Member.Leased(), api.ErrNoLease
	// Without a lease, the broker closes the connection, which sends the client to another. It answers a connection's
	// first request all the same, because franz-go takes a close there for a demand for SASL, and fails its records.
	if !leased && c.HasMetadata {
		c.Abort(api.ErrNoLease)
		return
	}
	c.HasMetadata = true
	byID := func(t kmsg.MetadataRequestTopic) bool { return metadataRef(t).ByID }
	if req.Version < 12 && slices.ContainsFunc(req.Topics, byID) {
		refuseTopicIDs(req, resp)
		return
	}
	if leased {
		refreshCtx, cancel := context.WithTimeout(ctx, metadataRefreshTimeout)
		_, staleErr = h.Member.Refresh(refreshCtx)
		cancel()
	}
	refs := make([]api.TopicRef, len(req.Topics))
	for i, t := range req.Topics {
		refs[i] = metadataRef(t)
	}
	refs = api.Unique(refs)
	h.Member.AwaitFailover(ctx, func(id model.SessionID) bool { return leadsAny(h.Member.View(), id, req, refs) })
	var pending map[string]bool
	if h.autoCreates(req) && staleErr == nil {
		pending = h.Topics.AutoCreate(ctx, c, refs)
	}

	view := h.Member.View()
	nodes := h.Brokers.Nodes(view, c.Client)
	resp.ClusterID, resp.ControllerID = &h.ClusterID, controllerOf(view, nodes)
	for _, n := range nodes {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{
			NodeID: n.ID, Host: n.Host, Port: n.Port, Rack: n.Rack(),
		})
	}
	if !leased {
		// The partitions that this broker led may have other leaders by now.
		nodes = slices.DeleteFunc(nodes, func(n brokers.Node) bool { return n.Session == h.Member.ID() })
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	lists := brokers.NewReplicaLists(nodes, h.Brokers.NeedsEveryZone(view, c))
	if asksForAllTopics(req) {
		for _, topic := range view.Topics() {
			resp.Topics = append(resp.Topics, topicMetadata(req, topic, lists))
		}
	}
	for _, ref := range refs {
		if topic := ref.In(view); topic != nil {
			resp.Topics = append(resp.Topics, topicMetadata(req, topic, lists))
		} else {
			resp.Topics = append(resp.Topics, missingTopicMetadata(ref, pending[ref.Name] || staleErr != nil))
		}
	}
}

func asksForAllTopics(req *kmsg.MetadataRequest) bool {
	return req.Topics == nil || req.Version == 0 && len(req.Topics) == 0
}

// leadsAny reports whether a session leads a partition of the topics that a request asks for.
func leadsAny(view *cluster.View, id model.SessionID, req *kmsg.MetadataRequest, refs []api.TopicRef) bool {
	leads := func(t *model.Topic) bool {
		return t != nil && slices.ContainsFunc(t.Partitions, func(p model.Partition) bool { return p.Leader == id })
	}
	if asksForAllTopics(req) {
		return slices.ContainsFunc(view.Topics(), leads)
	}
	return slices.ContainsFunc(refs, func(ref api.TopicRef) bool { return leads(ref.In(view)) })
}

func (h *Handlers) autoCreates(req *kmsg.MetadataRequest) bool {
	// Versions that have no such flag always allow it.
	return h.Topics.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < 4)
}

// refuseTopicIDs answers versions 10 and 11, which have a field for a topic's id but cannot answer with a null name.
func refuseTopicIDs(req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse) {
	for _, wanted := range req.Topics {
		t := kmsg.NewMetadataResponseTopic()
		t.Topic, t.TopicID, t.ErrorCode = wanted.Topic, wanted.TopicID, kerr.InvalidRequest.Code
		resp.Topics = append(resp.Topics, t)
	}
}

func metadataRef(t kmsg.MetadataRequestTopic) api.TopicRef {
	if t.Topic == nil || t.TopicID != (model.TopicID{}) {
		return api.TopicRef{ID: t.TopicID, ByID: true}
	}
	return api.TopicRef{Name: *t.Topic}
}

// controllerOf names a broker that is likely to stay. Varve has no controller: any broker can serve such requests.
func controllerOf(view *cluster.View, nodes []brokers.Node) int32 {
	for _, n := range nodes {
		if b := view.Broker(n.Session); !b.Draining && !b.Lapsed {
			return n.ID
		}
	}
	if len(nodes) == 0 {
		return -1
	}
	return nodes[0].ID
}

func topicMetadata(
	req *kmsg.MetadataRequest, topic *model.Topic, lists brokers.ReplicaLists,
) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID = &topic.Name, topic.ID
	if req.IncludeTopicAuthorizedOperations {
		t.AuthorizedOperations = topicOperations
	}
	t.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	for i, placed := range topic.Partitions {
		p := kmsg.MetadataResponseTopicPartition{Partition: placed.Index, LeaderEpoch: placed.Epoch}
		if p.Leader, p.Replicas, p.ISR = lists.Of(topic, placed); p.Leader < 0 {
			p.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		t.Partitions[i] = p
	}
	return t
}

// missingTopicMetadata describes a topic that the view lacks. If it may exist after all, the client is told to retry.
func missingTopicMetadata(ref api.TopicRef, inDoubt bool) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.TopicID = ref.ID
	if !ref.ByID {
		t.Topic = &ref.Name
	}
	switch {
	case ref.ByID:
		t.ErrorCode = kerr.UnknownTopicID.Code
	case topicconfig.ValidateName(ref.Name) != nil:
		t.ErrorCode = kerr.InvalidTopicException.Code
	case inDoubt:
		t.ErrorCode = kerr.LeaderNotAvailable.Code
	default:
		t.ErrorCode = kerr.UnknownTopicOrPartition.Code
	}
	return t
}
