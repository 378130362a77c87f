package gateway

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// metadataAPI serves Metadata. replicas.go explains the replica lists.
func metadataAPI() *api { return newAPI(kmsg.Metadata, 13, (*Server).metadata) }

var errNoLease = errors.New("the broker has lost touch with Postgres")

// A slow database costs a Metadata request this long, and then a stale answer.
const metadataRefreshTimeout = time.Second

// Every operation that a resource has. A guard takes away those that are not allowed.
var (
	topicOperations = operationBits(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate,
		kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	clusterOperations = operationBits(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationClusterAction, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
		kmsg.ACLOperationIdempotentWrite)
)

func operationBits(operations ...kmsg.ACLOperation) (bits int32) {
	for _, op := range operations {
		bits |= 1 << op
	}
	return bits
}

func (s *Server) metadata(ctx context.Context, c *call, req *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	leased, staleErr := s.member.Leased(), errNoLease
	// Closing sends the client to another broker. A first request is spared that:
	// franz-go would take it for a demand for SASL, and fail its buffered records.
	if !leased && c.hasMetadata {
		return nil, errNoLease
	}
	c.hasMetadata = true
	if req.Version < 12 && slices.ContainsFunc(req.Topics, func(t kmsg.MetadataRequestTopic) bool { return metadataRef(t).byID }) {
		return refuseTopicIDs(req), nil
	}
	if leased {
		refreshCtx, cancel := context.WithTimeout(ctx, metadataRefreshTimeout)
		_, staleErr = s.member.Refresh(refreshCtx)
		cancel()
	}
	var pending map[string]bool
	if s.autoCreates(req) && staleErr == nil {
		pending = s.autoCreate(ctx, c, req.Topics)
	}

	view := s.member.View()
	nodes := s.nodes(view, c.client)
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = &s.clusterID, controllerOf(view, nodes)
	for _, n := range nodes {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: n.id, Host: n.host, Port: n.port})
	}
	if !leased {
		// What this broker led may be another's by now.
		nodes = slices.DeleteFunc(nodes, func(n node) bool { return n.session == s.member.ID() })
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		for _, topic := range view.Topics() {
			resp.Topics = append(resp.Topics, topicMetadata(req, topic, nodes))
		}
	}
	seen := map[topicRef]bool{}
	for _, wanted := range req.Topics {
		ref := metadataRef(wanted)
		if seen[ref] {
			continue
		}
		seen[ref] = true
		if topic := ref.in(view); topic != nil {
			resp.Topics = append(resp.Topics, topicMetadata(req, topic, nodes))
		} else {
			resp.Topics = append(resp.Topics, missingTopicMetadata(ref, pending[ref.name] || staleErr != nil))
		}
	}
	return resp, nil
}

// refuseTopicIDs answers versions 10 and 11, which have a field for an id but
// no way to answer with a null name.
func refuseTopicIDs(req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	for _, wanted := range req.Topics {
		t := kmsg.NewMetadataResponseTopic()
		t.Topic, t.TopicID, t.ErrorCode = wanted.Topic, wanted.TopicID, kerr.InvalidRequest.Code
		resp.Topics = append(resp.Topics, t)
	}
	return resp
}

func metadataRef(t kmsg.MetadataRequestTopic) topicRef {
	if t.Topic == nil || t.TopicID != (model.TopicID{}) {
		return topicRef{id: t.TopicID, byID: true}
	}
	return topicRef{name: *t.Topic}
}

// controllerOf names a broker that is likely to stay. Any can serve a request
// that is meant for the controller.
func controllerOf(view *cluster.View, nodes []node) int32 {
	for _, n := range nodes {
		if b := view.Broker(n.session); !b.Draining && !b.Lapsed {
			return n.id
		}
	}
	if len(nodes) == 0 {
		return -1
	}
	return nodes[0].id
}

func topicMetadata(req *kmsg.MetadataRequest, topic *model.Topic, nodes []node) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.TopicID = &topic.Name, topic.ID
	if req.IncludeTopicAuthorizedOperations {
		t.AuthorizedOperations = topicOperations
	}
	t.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))
	lists := newReplicaLists(topic, nodes)
	for i, placed := range topic.Partitions {
		p := kmsg.MetadataResponseTopicPartition{Partition: placed.Index, LeaderEpoch: placed.Epoch}
		if p.Leader, p.Replicas, p.ISR = lists.of(placed); p.Leader < 0 {
			p.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		t.Partitions[i] = p
	}
	return t
}

// missingTopicMetadata calls a topic unknown only if that is not in doubt.
func missingTopicMetadata(ref topicRef, inDoubt bool) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.TopicID = ref.id
	if !ref.byID {
		t.Topic = &ref.name
	}
	switch {
	case ref.byID:
		t.ErrorCode = kerr.UnknownTopicID.Code
	case topicconfig.ValidateName(ref.name) != nil:
		t.ErrorCode = kerr.InvalidTopicException.Code
	case inDoubt:
		t.ErrorCode = kerr.LeaderNotAvailable.Code
	default:
		t.ErrorCode = kerr.UnknownTopicOrPartition.Code
	}
	return t
}
