package topics

import (
	"context"
	"slices"
	"strconv"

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

// spareDescriptions is how many resources a request may describe beyond one for each topic. A few bytes of request ask
// for kilobytes of response, so repeats must be bounded.
const spareDescriptions = 1000

type describedConfig = kmsg.DescribeConfigsResponseResourceConfig

var configTypes = map[topicconfig.Type]kmsg.ConfigType{
	topicconfig.Boolean: kmsg.ConfigTypeBoolean,
	topicconfig.String:  kmsg.ConfigTypeString,
	topicconfig.Int:     kmsg.ConfigTypeInt,
	topicconfig.Long:    kmsg.ConfigTypeLong,
	topicconfig.Double:  kmsg.ConfigTypeDouble,
	topicconfig.List:    kmsg.ConfigTypeList,
}

func authorizeDescribeConfigs(acl *auth.Checker, req *kmsg.DescribeConfigsRequest) api.Decision {
	resourceOf := func(r kmsg.DescribeConfigsRequestResource) configResource {
		return configResource{r.ResourceType, r.ResourceName}
	}
	denied := filterConfigResources(acl, access.DescribeConfigs, &req.Resources, resourceOf)
	return api.EditResponse(func(resp *kmsg.DescribeConfigsResponse) {
		for _, r := range denied {
			resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
				ErrorCode:    r.ErrorCode,
				ErrorMessage: r.ErrorMessage,
				ResourceType: r.ResourceType,
				ResourceName: r.ResourceName,
			})
		}
	})
}

// describeConfigs describes topics and brokers. It answers for any broker, because behind one address a client cannot
// choose which it asks.
func (h *Handlers) describeConfigs(
	ctx context.Context, _ *api.Call, req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse,
) {
	view, failed := h.Member.Refresh(ctx)

	described := 0
	for _, r := range req.Resources {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		err := failed
		if err == nil {
			result.Configs, err = h.describeResource(view, r)
		}
		if err == nil {
			result.Configs = trimConfigs(result.Configs, r.ConfigNames, req)
			if described++; described == len(view.Topics())+spareDescriptions {
				failed = api.Errorf(kerr.InvalidRequest, "the request repeats too many resources")
			}
		}
		result.ErrorCode, result.ErrorMessage = api.AdminOutcome(err)
		resp.Resources = append(resp.Resources, result)
	}
}

func (h *Handlers) describeResource(
	view *cluster.View, r kmsg.DescribeConfigsRequestResource,
) ([]describedConfig, error) {
	switch r.ResourceType {
	case kmsg.ConfigResourceTypeTopic:
		if err := checkTopicName(r.ResourceName); err != nil {
			return nil, err
		}
		topic, err := topicNamed(view, r.ResourceName)
		if err != nil {
			return nil, err
		}
		return topicConfigs(topic.Overrides, topic.Stored.DefaultRetention(h.DefaultRetentionMs)), nil
	case kmsg.ConfigResourceTypeBroker:
		if r.ResourceName == "" {
			return nil, nil // This asks for the defaults that were set at run time, and Varve has none.
		}
		node, err := strconv.ParseInt(r.ResourceName, 10, 32)
		if err != nil || brokers.WithID(view, int32(node)) == nil {
			return nil, api.Errorf(kerr.InvalidRequest, "there is no broker %.80q", r.ResourceName)
		}
		return h.brokerConfigs(brokers.WithID(view, int32(node))), nil
	default:
		return nil, api.Errorf(kerr.InvalidRequest, "only topics and brokers have settings in Varve")
	}
}

// trimConfigs leaves out what the request did not ask for.
func trimConfigs(configs []describedConfig, names []string, req *kmsg.DescribeConfigsRequest) []describedConfig {
	configs = slices.DeleteFunc(configs, func(c describedConfig) bool {
		return len(names) > 0 && !slices.Contains(names, c.Name)
	})
	for i := range configs {
		if !req.IncludeSynonyms {
			configs[i].ConfigSynonyms = nil
		}
		if !req.IncludeDocumentation {
			configs[i].Documentation = nil
		}
	}
	return configs
}

func sourceOf(setting topicconfig.Setting, overrides map[string]string) kmsg.ConfigSource {
	if _, ok := overrides[setting.Name]; ok {
		return kmsg.ConfigSourceDynamicTopicConfig
	}
	return kmsg.ConfigSourceDefaultConfig
}

// topicConfigs describes a topic's settings. A retention that the topic did not choose is shown as a default, although
// it is stored with the topic, because Terraform and MirrorMaker compare the overrides with what they set.
func topicConfigs(overrides map[string]string, defaultRetentionMs int64) []describedConfig {
	type synonym = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
	var configs []describedConfig
	for _, setting := range topicconfig.Settings(defaultRetentionMs) {
		c := describedConfig{
			Name: setting.Name, Value: new(setting.Value(overrides)), Source: sourceOf(setting, overrides),
			ConfigType: configTypes[setting.Type], Documentation: new(setting.Documentation()),
		}
		if c.IsDefault = c.Source == kmsg.ConfigSourceDefaultConfig; !c.IsDefault {
			c.ConfigSynonyms = append(c.ConfigSynonyms, synonym{Name: c.Name, Value: c.Value, Source: c.Source})
		}
		if setting.BrokerName != "" {
			c.ConfigSynonyms = append(c.ConfigSynonyms,
				synonym{Name: setting.BrokerName, Value: new(setting.Default), Source: kmsg.ConfigSourceDefaultConfig})
		}
		configs = append(configs, c)
	}
	return configs
}

// brokerConfigs returns the topic defaults under their broker names, and the few settings that tools read to learn what
// a cluster allows.
func (h *Handlers) brokerConfigs(b *model.Broker) []describedConfig {
	fixed := func(name string, kind kmsg.ConfigType, value, doc string) describedConfig {
		return describedConfig{
			Name: name, Value: &value, ConfigType: kind, Documentation: &doc,
			ReadOnly: true, IsDefault: true, Source: kmsg.ConfigSourceDefaultConfig,
		}
	}
	configs := []describedConfig{
		fixed("node.id", kmsg.ConfigTypeInt, strconv.Itoa(int(b.NodeID)),
			"The broker's id, which is assigned when it joins."),
		fixed("auto.create.topics.enable", kmsg.ConfigTypeBoolean, strconv.FormatBool(h.AutoCreateTopics),
			"Whether a client may create a topic by asking about it."),
		fixed("delete.topic.enable", kmsg.ConfigTypeBoolean, "true", "Topics can always be deleted."),
		fixed("num.partitions", kmsg.ConfigTypeInt, strconv.Itoa(h.DefaultPartitions),
			"The partition count of a topic that is created without one."),
		fixed("default.replication.factor", kmsg.ConfigTypeInt, "1",
			"The replication factor of a topic created without one, unless min.insync.replicas calls for more."),
	}
	if b.Zone != "" {
		rack := fixed("broker.rack", kmsg.ConfigTypeString, b.Zone, "The broker's --zone.")
		rack.IsDefault, rack.Source = false, kmsg.ConfigSourceStaticBrokerConfig
		configs = append(configs, rack)
	}
	for _, setting := range topicconfig.Settings(h.DefaultRetentionMs) {
		if setting.BrokerName != "" {
			configs = append(configs,
				fixed(setting.BrokerName, configTypes[setting.Type], setting.Default, setting.Documentation()))
		}
	}
	return configs
}
