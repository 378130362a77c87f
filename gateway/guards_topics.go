package gateway

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// The guards of the APIs that describe and manage topics.

var topicDenied = kerr.TopicAuthorizationFailed.Code

func (g *gate) mayCreate(topic string) bool {
	return g.hasOnCluster(access.Create) || g.allows(access.Create, access.Topic, topic)
}

func (g *gate) mayAutoCreate(topic string) bool { return g.sees(topic) && g.mayCreate(topic) }

func guardProduce(g *gate, req *kmsg.ProduceRequest) kmsg.Response {
	if g.topicOperation = access.Write; req.TransactionID != nil {
		g.refusal = g.demand(access.Write, access.TransactionalID, *req.TransactionID)
	}
	return nil
}

// guardMetadata works on the answer, in which ids have become names.
func guardMetadata(g *gate, req *kmsg.MetadataRequest) kmsg.Response {
	asked, _ := distinct(req.Topics, metadataRef)
	return amendWith(g, func(resp *kmsg.MetadataResponse) {
		g.narrowOnCluster(&resp.AuthorizedOperations)
		if len(asked) == 0 {
			withhold(&resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return g.sees(*t.Topic) })
		}
		for i := range resp.Topics {
			t := &resp.Topics[i]
			if t.Topic == nil || t.ErrorCode == kerr.InvalidRequest.Code {
				continue // It only repeats the request.
			}
			uncreated := t.ErrorCode != 0 && g.server.autoCreates(req)
			if g.allows(access.Describe, access.Topic, *t.Topic) && (!uncreated || g.mayCreate(*t.Topic)) {
				g.narrow(&t.AuthorizedOperations, access.Topic, *t.Topic)
				continue
			}
			*t = missingTopicMetadata(metadataRef(asked[i]), false)
			t.ErrorCode = topicDenied
		}
	})
}

// guardDescribeTopicPartitions leaves it to the handler to page through the visible topics only.
func guardDescribeTopicPartitions(g *gate, req *kmsg.DescribeTopicPartitionsRequest) kmsg.Response {
	return amendWith(g, func(resp *kmsg.DescribeTopicPartitionsResponse) {
		for i, t := range resp.Topics {
			if t.ErrorCode == kerr.InvalidRequest.Code {
				return
			}
			g.narrow(&resp.Topics[i].AuthorizedOperations, access.Topic, *t.Topic)
		}
		asked, _ := distinct(req.Topics, func(t kmsg.DescribeTopicPartitionsRequestTopic) string { return t.Topic })
		for _, t := range asked {
			if !g.allows(access.Describe, access.Topic, t.Topic) {
				resp.Topics = append(resp.Topics, kmsg.DescribeTopicPartitionsResponseTopic{Topic: &t.Topic, ErrorCode: topicDenied, AuthorizedOperations: notAsked})
			}
		}
	})
}

func guardCreateTopics(g *gate, req *kmsg.CreateTopicsRequest) kmsg.Response {
	denied := withhold(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) bool { return g.mayCreate(t.Topic) })
	denied, _ = distinct(denied, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	bare := func(name string) kmsg.CreateTopicsResponseTopic {
		return kmsg.CreateTopicsResponseTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsResponseTopicConfig{}}
	}
	return amendWith(g, func(resp *kmsg.CreateTopicsResponse) {
		for i, t := range resp.Topics {
			switch {
			case t.ErrorCode == 0 && !g.has(access.DescribeConfigs, access.Topic, t.Topic):
				resp.Topics[i] = bare(t.Topic)
				resp.Topics[i].TopicID, resp.Topics[i].ConfigErrorCode = t.TopicID, topicDenied
			case t.ErrorCode == kerr.InvalidTopicException.Code && checkTopicName(t.Topic) == nil:
				resp.Topics[i].ErrorMessage = new("the name differs from another topic's only by '.' and '_'")
			}
		}
		for _, t := range denied {
			result := bare(t.Topic)
			result.ErrorCode, result.ErrorMessage = topicDenied, deniedMessage()
			resp.Topics = append(resp.Topics, result)
		}
	})
}

// forbidsDeletion is asked by DeleteTopics once it has looked for the topic,
// which is nil if there is none. Whoever may describe a name learns that it is free.
func (g *gate) forbidsDeletion(target doomedTopic, topic *model.Topic) bool {
	if target.named && !g.allows(access.Describe, access.Topic, target.name) {
		return true
	}
	return topic != nil && !g.allows(access.Delete, access.Topic, topic.Name)
}

func guardCreatePartitions(g *gate, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	denied := withhold(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) bool { return g.allows(access.Alter, access.Topic, t.Topic) })
	return amendWith(g, func(resp *kmsg.CreatePartitionsResponse) {
		for _, t := range denied {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: topicDenied})
		}
	})
}

// withholdConfigs takes out the resources whose settings op is not allowed on, and returns their answers.
func withholdConfigs[T any](g *gate, op access.Operation, items *[]T, resourceOf func(T) configResource) (denied []kmsg.AlterConfigsResponseResource) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		r := resourceOf(item)
		var denial *kerr.Error
		switch r.kind {
		case kmsg.ConfigResourceTypeTopic:
			denial = g.demand(op, access.Topic, r.name)
		case kmsg.ConfigResourceTypeGroupConfig:
			denial = g.demand(op, access.Group, r.name)
		default:
			denial = g.demandOnCluster(op)
		}
		if denial != nil {
			denied = append(denied, kmsg.AlterConfigsResponseResource{ErrorCode: denial.Code, ErrorMessage: deniedMessage(), ResourceType: r.kind, ResourceName: r.name})
		}
		return denial != nil
	})
	return denied
}

func guardDescribeConfigs(g *gate, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	denied := withholdConfigs(g, access.DescribeConfigs, &req.Resources,
		func(r kmsg.DescribeConfigsRequestResource) configResource {
			return configResource{r.ResourceType, r.ResourceName}
		})
	return amendWith(g, func(resp *kmsg.DescribeConfigsResponse) {
		for _, r := range denied {
			resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
				ErrorCode: r.ErrorCode, ErrorMessage: r.ErrorMessage, ResourceType: r.ResourceType, ResourceName: r.ResourceName,
			})
		}
	})
}

func guardAlterConfigs(g *gate, req *kmsg.AlterConfigsRequest) kmsg.Response {
	denied := withholdConfigs(g, access.AlterConfigs, &req.Resources,
		func(r kmsg.AlterConfigsRequestResource) configResource {
			return configResource{r.ResourceType, r.ResourceName}
		})
	return amendWith(g, func(resp *kmsg.AlterConfigsResponse) { resp.Resources = append(resp.Resources, denied...) })
}

func guardIncrementalAlterConfigs(g *gate, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	denied := withholdConfigs(g, access.AlterConfigs, &req.Resources,
		func(r kmsg.IncrementalAlterConfigsRequestResource) configResource {
			return configResource{r.ResourceType, r.ResourceName}
		})
	return amendWith(g, func(resp *kmsg.IncrementalAlterConfigsResponse) {
		for _, r := range denied {
			resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource(r))
		}
	})
}
