//go:build integration

package differential

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func describeConfigs(topic string, names ...string) *kmsg.DescribeConfigsRequest {
	return describeResource(kmsg.ConfigResourceTypeTopic, topic, names...)
}

func describeResource(kind kmsg.ConfigResourceType, resource string, names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kind, ResourceName: resource, ConfigNames: names},
		},
	}
}

func describeConfigsCases(c *cases) {
	c.add("defaults", func(s *script) { s.ask(describeConfigs("sample")) })
	c.add("overrides", func(s *script) {
		s.ask(
			describeConfigs(s.topic("retention.ms= +5", "cleanup.policy=compact, delete", "segment.ms=604800000").name),
		)
	})
	c.add("chosen settings", func(s *script) { s.ask(describeConfigs("sample", "retention.ms", "no.such.setting")) })
	c.add("empty choice of settings", func(s *script) { s.ask(describeConfigs("sample", []string{}...)) })
	c.add("synonyms", func(s *script) {
		req := describeConfigs(s.topic("max.message.bytes=5", "retention.ms=5").name)
		req.IncludeSynonyms = true
		s.ask(req)
	})
	c.add("documentation", func(s *script) {
		req := describeConfigs("sample", "retention.ms")
		req.IncludeDocumentation = true
		s.ask(req)
	}).since(3)
	c.add("unknown topic", func(s *script) { s.ask(describeConfigs(s.name)) })
	c.add("illegal topic name", func(s *script) { s.ask(describeConfigs("a b")) })
	c.add("empty topic name", func(s *script) { s.ask(describeConfigs("")) })

	const broker = kmsg.ConfigResourceTypeBroker
	c.add("broker", func(s *script) {
		s.ask(describeResource(broker, s.broker.nodeName(), "message.max.bytes", "log.cleanup.policy", "num.partitions",
			"default.replication.factor", "auto.create.topics.enable", "delete.topic.enable"))
	})
	c.add("all of a broker", func(s *script) {
		askAbout(s, describeResource(broker, s.broker.nodeName()), func(resp *kmsg.DescribeConfigsResponse) {
			r := &resp.Resources[0]
			r.Configs = slices.DeleteFunc(r.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
				return c.Name != "log.segment.bytes" && c.Name != "num.io.threads"
			})
		})
	})
	c.add("defaults of all brokers", func(s *script) { s.ask(describeResource(broker, "")) })
	c.add("unknown broker", func(s *script) { s.ask(describeResource(broker, "99")) })
	c.add("broker id that is no number", func(s *script) { s.ask(describeResource(broker, "one")) })
	c.add("loggers", func(s *script) {
		s.ask(describeResource(kmsg.ConfigResourceTypeBrokerLogger, s.broker.nodeName(), "root"))
	})
	c.add("group", func(s *script) {
		s.ask(describeResource(kmsg.ConfigResourceTypeGroupConfig, s.name, "consumer.session.timeout.ms"))
	})
	c.add("unknown resource type", func(s *script) { s.ask(describeResource(77, "sample")) })
}

// watched are the settings that the cases below change.
var watched = []string{"retention.ms", "segment.ms", "cleanup.policy", "min.compaction.lag.ms"}

func alterConfigs(topic string, settings ...string) *kmsg.AlterConfigsRequest {
	resource := kmsg.AlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		resource.Configs = append(resource.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{resource}}
}

func alterConfigsCases(c *cases) {
	add := func(name string, req func(topic string) *kmsg.AlterConfigsRequest) {
		c.add(name, func(s *script) {
			s.ask(req(s.topic("retention.ms=5").name))
			s.ask(describeConfigs(s.name, watched...))
		})
	}
	replace := func(name string, settings ...string) {
		add(name, func(topic string) *kmsg.AlterConfigsRequest { return alterConfigs(topic, settings...) })
	}
	replace("replaces the whole set", "segment.ms=6")
	replace("empty set")
	replace("unknown setting", "segment.ms=6", "no.such.setting=1")
	replace("illegal value", "segment.ms=0")
	replace("null value", "segment.ms")
	replace("setting given twice", "segment.ms=6", "segment.ms=7")
	add("validate only", func(topic string) *kmsg.AlterConfigsRequest {
		req := alterConfigs(topic, "segment.ms=6")
		req.ValidateOnly = true
		return req
	})
	c.add("unknown topic", func(s *script) { s.ask(alterConfigs(s.name, "segment.ms=6")) })
	c.add("illegal topic name", func(s *script) { s.ask(alterConfigs("a b", "segment.ms=6")) })
	c.add("empty topic name", func(s *script) { s.ask(alterConfigs("", "segment.ms=6")) })
	c.add("unknown resource type", func(s *script) {
		req := alterConfigs("sample")
		req.Resources[0].ResourceType = 77
		s.ask(req)
	})
}

type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig

func set(name, value string) edit { return edit{Name: name, Value: &value} }

func editConfigs(topic string, edits ...edit) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, Configs: edits},
	}}
}

func incrementalAlterConfigsCases(c *cases) {
	add := func(name string, edits ...edit) {
		c.add(name, func(s *script) {
			s.ask(editConfigs(s.topic("retention.ms=5", "max.compaction.lag.ms=10").name, edits...))
			s.ask(describeConfigs(s.name, watched...))
		})
	}
	const (
		remove   = kmsg.IncrementalAlterConfigOpDelete
		appendTo = kmsg.IncrementalAlterConfigOpAppend
		subtract = kmsg.IncrementalAlterConfigOpSubtract
	)
	add("set keeps the rest", set("segment.ms", "6"))
	add("delete", edit{Name: "retention.ms", Op: remove})
	add("delete what is not set", edit{Name: "segment.ms", Op: remove})
	add("delete an unknown setting", edit{Name: "no.such.setting", Op: remove})
	add("append to a default", edit{Name: "cleanup.policy", Op: appendTo, Value: new("compact")})
	add("append what is there", edit{Name: "cleanup.policy", Op: appendTo, Value: new("delete")})
	add("append an illegal item", edit{Name: "cleanup.policy", Op: appendTo, Value: new("shred")})
	add("append to a number", edit{Name: "retention.ms", Op: appendTo, Value: new("1")})
	add("subtract the last item", edit{Name: "cleanup.policy", Op: subtract, Value: new("delete")})
	add("subtract what is not there", edit{Name: "cleanup.policy", Op: subtract, Value: new("compact")})
	add("one bad edit undoes all", set("segment.ms", "6"), set("retention.ms", "soon"))
	add("unknown setting", set("no.such.setting", "1"))
	add("conflict with a stored setting", set("min.compaction.lag.ms", "11"))
	add("null value", edit{Name: "segment.ms"})
	add("setting given twice", set("segment.ms", "6"), set("segment.ms", "7"))
	add("unknown operation", edit{Name: "segment.ms", Op: 9, Value: new("6")})
	add("no edits")

	c.add("validate only", func(s *script) {
		req := editConfigs("sample", set("segment.ms", "6"))
		req.ValidateOnly = true
		s.ask(req)
		s.ask(describeConfigs("sample", watched...))
	})
	c.add("unknown topic", func(s *script) { s.ask(editConfigs(s.name, set("segment.ms", "6"))) })
	c.add("unknown topic and an illegal value", func(s *script) { s.ask(editConfigs(s.name, set("segment.ms", "0"))) })
	c.add("delete a broker's throttle", func(s *script) {
		node := strconv.Itoa(int(s.broker.node))
		req := editConfigs(node, edit{Name: "leader.replication.throttled.rate", Op: remove})
		req.Resources[0].ResourceType = kmsg.ConfigResourceTypeBroker
		s.ask(req)
	})
	c.add("broker", func(s *script) {
		req := editConfigs("", set("log.retention.ms", "5"))
		req.Resources[0].ResourceType, req.ValidateOnly = kmsg.ConfigResourceTypeBroker, true
		s.ask(req)
	})
	c.add("new limit binds the next batch", func(s *script) {
		t := s.topic()
		s.ask(editConfigs(t.name, set("max.message.bytes", "70")))
		s.broker.settle(s.t) // Kafka shows a setting just before its log applies it.
		s.ask(produce(t, newBatch("a").bytes()))
	})
}

func listConfigResourcesCases(c *cases) {
	add := func(name string, kinds ...int8) *scenario {
		return c.add(name, func(s *script) {
			askAbout(
				s,
				&kmsg.ListConfigResourcesRequest{ResourceTypes: kinds},
				func(resp *kmsg.ListConfigResourcesResponse) {
					resp.ConfigResources = slices.DeleteFunc(
						resp.ConfigResources,
						func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
							isTopic := kmsg.ConfigResourceType(r.Type) == kmsg.ConfigResourceTypeTopic
							return isTopic && r.Name != "sample"
						},
					)
				},
			)
		})
	}
	add("client metrics", int8(kmsg.ConfigResourceTypeClientMetrics))
	c.since = 1
	add("topics", int8(kmsg.ConfigResourceTypeTopic))
	add("brokers", int8(kmsg.ConfigResourceTypeBroker))
	add("groups", int8(kmsg.ConfigResourceTypeGroupConfig))
	add("every type")
	add("unknown type", 77)
}
