package gateway

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
)

// The guards of the APIs that act on the whole cluster. Unlike Kafka's, their
// answers leave out the topics that the principal may not describe.

var clusterDenied = kerr.ClusterAuthorizationFailed.Code

// narrowOnCluster shows no operations at all to whoever may not describe the cluster.
func (g *gate) narrowOnCluster(bits *int32) {
	if g.narrow(bits, access.Cluster, access.ClusterName); *bits != notAsked && !g.hasOnCluster(access.Describe) {
		*bits = 0
	}
}

func guardDescribeCluster(g *gate, _ kmsg.Request) kmsg.Response {
	return amendWith(g, func(resp *kmsg.DescribeClusterResponse) { g.narrowOnCluster(&resp.ClusterAuthorizedOperations) })
}

func guardListConfigResources(g *gate, req kmsg.Request) kmsg.Response {
	amendWith(g, func(resp *kmsg.ListConfigResourcesResponse) {
		withhold(&resp.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
			return r.Type != int8(kmsg.ConfigResourceTypeTopic) || g.sees(r.Name)
		})
	})
	return refusedWith(req, g.demandOnCluster(access.DescribeConfigs))
}

func guardDescribeLogDirs(g *gate, req kmsg.Request) kmsg.Response {
	amendWith(g, func(resp *kmsg.DescribeLogDirsResponse) {
		for i := range resp.Dirs {
			withhold(&resp.Dirs[i].Topics, func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return g.sees(t.Topic) })
		}
	})
	return refusedWith(req, g.demandOnCluster(access.Describe))
}

func guardElectLeaders(g *gate, req *kmsg.ElectLeadersRequest) kmsg.Response {
	refuseTopics := func(resp *kmsg.ElectLeadersResponse, topics []kmsg.ElectLeadersRequestTopic, code int16) {
		for _, t := range topics {
			result := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				result.Partitions = append(result.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: code, ErrorMessage: deniedMessage()})
			}
			resp.Topics = append(resp.Topics, result)
		}
	}
	if g.demandOnCluster(access.Alter) != nil {
		resp := &kmsg.ElectLeadersResponse{Version: req.Version, ErrorCode: clusterDenied}
		refuseTopics(resp, req.Topics, clusterDenied)
		return resp
	}
	denied := withhold(&req.Topics, func(t kmsg.ElectLeadersRequestTopic) bool { return g.allows(access.Describe, access.Topic, t.Topic) })
	return amendWith(g, func(resp *kmsg.ElectLeadersResponse) {
		withhold(&resp.Topics, func(t kmsg.ElectLeadersResponseTopic) bool { return g.sees(t.Topic) })
		refuseTopics(resp, denied, topicDenied)
	})
}

func guardAlterPartitionReassignments(g *gate, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	if g.demandOnCluster(access.Alter) != nil {
		return &kmsg.AlterPartitionAssignmentsResponse{
			Version: req.Version, AllowReplicationFactorChange: true,
			ErrorCode: clusterDenied, ErrorMessage: deniedMessage(),
		}
	}
	denied := withhold(&req.Topics, func(t kmsg.AlterPartitionAssignmentsRequestTopic) bool {
		return g.allows(access.Describe, access.Topic, t.Topic)
	})
	return amendWith(g, func(resp *kmsg.AlterPartitionAssignmentsResponse) {
		for _, t := range denied {
			result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				result.Partitions = append(result.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: topicDenied, ErrorMessage: deniedMessage(),
				})
			}
			resp.Topics = append(resp.Topics, result)
		}
	})
}

func guardCreateACLs(g *gate, req *kmsg.CreateACLsRequest) kmsg.Response {
	if g.demandOnCluster(access.Alter) == nil {
		return nil
	}
	denied := []kmsg.CreateACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: deniedMessage()}}
	return &kmsg.CreateACLsResponse{Version: req.Version, Results: slices.Repeat(denied, len(req.Creations))}
}

func guardDeleteACLs(g *gate, req *kmsg.DeleteACLsRequest) kmsg.Response {
	if g.demandOnCluster(access.Alter) == nil {
		return nil
	}
	denied := []kmsg.DeleteACLsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: deniedMessage()}}
	return &kmsg.DeleteACLsResponse{Version: req.Version, Results: slices.Repeat(denied, len(req.Filters))}
}

func guardDescribeSCRAMCredentials(g *gate, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	if g.demandOnCluster(access.Describe) == nil {
		return nil
	}
	denied := []kmsg.DescribeUserSCRAMCredentialsResponseResult{{ErrorCode: clusterDenied, ErrorMessage: deniedMessage()}}
	return &kmsg.DescribeUserSCRAMCredentialsResponse{
		ErrorCode: clusterDenied, ErrorMessage: deniedMessage(), Results: slices.Repeat(denied, len(req.Users)),
	}
}

func guardAlterSCRAMCredentials(g *gate, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	if g.demandOnCluster(access.Alter) == nil {
		return nil
	}
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, u := range userChanges(req) {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: u.name, ErrorCode: clusterDenied, ErrorMessage: deniedMessage()})
	}
	return resp
}

func guardAlterClientQuotas(g *gate, req *kmsg.AlterClientQuotasRequest) kmsg.Response {
	if g.demandOnCluster(access.AlterConfigs) == nil {
		return nil
	}
	resp := &kmsg.AlterClientQuotasResponse{Version: req.Version}
	for _, entry := range req.Entries {
		result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: clusterDenied, ErrorMessage: deniedMessage()}
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity(part))
		}
		resp.Entries = append(resp.Entries, result)
	}
	return resp
}
