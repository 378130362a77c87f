//go:build integration

package differential

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersionsCases(c *cases) {
	request := func(software string) *kmsg.ApiVersionsRequest {
		req := kmsg.NewPtrApiVersionsRequest()
		req.ClientSoftwareName, req.ClientSoftwareVersion = software, "1.0"
		return req
	}
	c.add("ranges", func(s *script) { s.ask(request("suite")) })
	c.add("illegal software name", func(s *script) { s.ask(request("a b")) }).since(3)
	c.add("version from the future", func(s *script) {
		s.version = 99
		req := request("suite")
		s.post(req)
		s.keep(req, s.receive(s.conn, kmsg.NewPtrApiVersionsResponse())) // In the layout of version 0.
		s.ask(metadata())
	}).until(0)
	c.add("another API at a version from the future", func(s *script) {
		s.api, s.version = kmsg.Metadata, 99
		s.ask(metadata())
	}).until(0)
}

func metadata(topics ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

// askAbout is ask for a request that lists the whole cluster, in which other cases are running too. keep must remove
// what belongs to them from the response.
func askAbout[R kmsg.Response](s *script, req kmsg.Request, keep func(R)) {
	conn := s.connection()
	s.send(conn, req)
	resp := req.ResponseKind()
	if err := conn.read(resp); err != nil {
		s.fatalf("read the answer to %s: %v", kmsg.NameForKey(req.Key()), err)
	}
	keep(resp.(R))
	s.keep(req, s.masks.response(resp))
}

func metadataCases(c *cases) {
	byID := func(t topic) kmsg.Request {
		req := metadata()
		req.Topics = []kmsg.MetadataRequestTopic{{TopicID: t.id}}
		return req
	}
	c.add("one topic", func(s *script) { s.ask(metadata(s.sample().name)) })
	c.add("no topics", func(s *script) { s.ask(metadata()) }).since(1)
	c.add("all topics", func(s *script) {
		askAbout(s, kmsg.NewPtrMetadataRequest(), func(resp *kmsg.MetadataResponse) {
			resp.Topics = slices.DeleteFunc(resp.Topics,
				func(t kmsg.MetadataResponseTopic) bool { return *t.Topic != s.sample().name })
		})
	})
	c.add("topic named twice", func(s *script) { s.ask(metadata(s.sample().name, s.sample().name)) })
	c.add("unknown topic", func(s *script) {
		s.ask(metadata(s.name))
		s.ask(describeConfigs(s.name))
	}).since(4)
	c.add("illegal topic name", func(s *script) { s.ask(metadata("a b", "", strings.Repeat("x", 250))) })
	c.add("illegal topic name to create", func(s *script) {
		req := metadata("a b")
		req.AllowAutoTopicCreation = true
		s.ask(req)
	}).since(4)
	c.add("topic created on demand", func(s *script) {
		req := metadata(s.name)
		req.AllowAutoTopicCreation = true
		s.ask(req)
		s.awaitSuccess(req)
		s.ask(req)
	})
	c.add("by id", func(s *script) { s.ask(byID(s.sample())) }).since(10)
	c.add("unknown id", func(s *script) { s.ask(byID(s.missingTopic())) }).since(12)
	c.add("authorized operations", func(s *script) {
		req := metadata(s.sample().name)
		req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = true, true
		s.ask(req)
	}).since(8)
}

func describeClusterCases(c *cases) {
	add := func(name string, change func(*kmsg.DescribeClusterRequest)) *scenario {
		return c.add(name, func(s *script) {
			req := kmsg.NewPtrDescribeClusterRequest()
			change(req)
			s.ask(req)
		})
	}
	add("brokers", func(*kmsg.DescribeClusterRequest) {})
	add("authorized operations", func(r *kmsg.DescribeClusterRequest) { r.IncludeClusterAuthorizedOperations = true })
	add("controllers", func(r *kmsg.DescribeClusterRequest) { r.EndpointType = 2 }).since(1)
	add("unknown endpoint type", func(r *kmsg.DescribeClusterRequest) { r.EndpointType = 9 }).since(1)
	add("fenced brokers too", func(r *kmsg.DescribeClusterRequest) { r.IncludeFencedBrokers = true }).since(2)
}

func describeTopicPartitionsCases(c *cases) {
	type cursor = kmsg.DescribeTopicPartitionsRequestCursor
	request := func(limit int32, from *cursor, topics ...string) kmsg.Request {
		req := kmsg.NewPtrDescribeTopicPartitionsRequest()
		req.ResponsePartitionLimit, req.Cursor = limit, from
		for _, name := range topics {
			req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
		}
		return req
	}
	add := func(name string, limit int32, from *cursor, topics ...string) {
		c.add(name, func(s *script) { s.ask(request(limit, from, topics...)) })
	}
	add("one topic", 10, nil, "sample")
	add("unknown and illegal topics", 10, nil, "missing", "a b", "sample")
	add("page ends inside a topic", 2, nil, "sample", "marker")
	add("page ends with a topic", 1, nil, "sample", "marker")
	add("page ends with the last topic", 3, nil, "sample", "marker")
	add("limit of 0", 0, nil, "sample")
	add("cursor", 10, &cursor{Topic: "sample", Partition: 1}, "sample", "marker")
	add("cursor past the last partition", 10, &cursor{Topic: "sample", Partition: 5}, "sample")
	add("cursor outside the request", 10, &cursor{Topic: "marker"}, "sample")
	add("negative cursor", 10, &cursor{Topic: "sample", Partition: -1}, "sample")
	add("all topics from a cursor", 1, &cursor{Topic: "sample"})
}

func describeLogDirsCases(c *cases) {
	add := func(name string, topics ...kmsg.DescribeLogDirsRequestTopic) {
		c.add(name, func(s *script) {
			s.ask(&kmsg.DescribeLogDirsRequest{Topics: append([]kmsg.DescribeLogDirsRequestTopic{}, topics...)})
		})
	}
	add("sizes", kmsg.DescribeLogDirsRequestTopic{Topic: "sample", Partitions: []int32{0, 1}})
	add("unknown partition", kmsg.DescribeLogDirsRequestTopic{Topic: "sample", Partitions: []int32{1, 2}})
	add("unknown topic", kmsg.DescribeLogDirsRequestTopic{Topic: "missing", Partitions: []int32{0}})
	add("no topics")
	c.add("all topics", func(s *script) {
		askAbout(s, kmsg.NewPtrDescribeLogDirsRequest(), func(resp *kmsg.DescribeLogDirsResponse) {
			dir := &resp.Dirs[0]
			dir.Topics = slices.DeleteFunc(dir.Topics,
				func(t kmsg.DescribeLogDirsResponseDirTopic) bool { return t.Topic != "sample" })
		})
	})
}

func listReassignmentsCases(c *cases) {
	c.add("all topics", func(s *script) { s.ask(kmsg.NewPtrListPartitionReassignmentsRequest()) })
	c.add("known and unknown topics", func(s *script) {
		req := kmsg.NewPtrListPartitionReassignmentsRequest()
		req.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{
			{Topic: "sample", Partitions: []int32{0, 9}}, {Topic: "missing", Partitions: []int32{0}},
		}
		s.ask(req)
	})
}

func electLeadersCases(c *cases) {
	add := func(name string, electionType int8) *scenario {
		return c.add(name, func(s *script) {
			req := kmsg.NewPtrElectLeadersRequest()
			req.ElectionType = electionType
			req.Topics = []kmsg.ElectLeadersRequestTopic{
				{Topic: "sample", Partitions: []int32{0, 9}}, {Topic: "missing", Partitions: []int32{0}},
			}
			s.ask(req)
		})
	}
	add("preferred", 0)
	add("unclean", 1).since(1)
	c.add("all topics", func(s *script) {
		askAbout(s, kmsg.NewPtrElectLeadersRequest(), func(resp *kmsg.ElectLeadersResponse) {
			resp.Topics = slices.DeleteFunc(resp.Topics,
				func(t kmsg.ElectLeadersResponseTopic) bool { return t.Topic != "sample" })
		})
	})
}
