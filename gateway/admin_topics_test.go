package gateway_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

// adminConn sends administration requests to one chosen broker.
type adminConn struct {
	t    *testing.T
	conn *brokertest.Conn
}

func dialAdmin(t *testing.T, b *brokertest.Broker) adminConn { return adminConn{t, b.Dial()} }

func (a adminConn) create(version int16, topics ...kmsg.CreateTopicsRequestTopic) []kmsg.CreateTopicsResponseTopic {
	return brokertest.Do[*kmsg.CreateTopicsResponse](
		a.conn,
		&kmsg.CreateTopicsRequest{Version: version, Topics: topics},
	).Topics
}

func (a adminConn) mustCreate(name string, partitions int32, settings ...kmsg.CreateTopicsRequestTopicConfig) {
	a.t.Helper()
	spec := kmsg.CreateTopicsRequestTopic{
		Topic:             name,
		NumPartitions:     partitions,
		ReplicationFactor: 3,
		Configs:           settings,
	}
	a.want("create "+name, a.create(7, spec)[0].ErrorCode, nil)
}

func (a adminConn) grow(name string, count int32) int16 {
	req := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: count}}}
	return brokertest.Do[*kmsg.CreatePartitionsResponse](a.conn, req).Topics[0].ErrorCode
}

// leaders reads every topic's leaders, a few partitions a page.
func (a adminConn) leaders() map[string][]int32 {
	leaders := map[string][]int32{}
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 3}
	for {
		page := brokertest.Do[*kmsg.DescribeTopicPartitionsResponse](a.conn, req)
		for _, t := range page.Topics {
			for _, p := range t.Partitions {
				if int(p.Partition) != len(leaders[*t.Topic]) {
					a.t.Fatalf("partition %d of %s follows %d others", p.Partition, *t.Topic, len(leaders[*t.Topic]))
				}
				leaders[*t.Topic] = append(leaders[*t.Topic], p.LeaderID)
			}
		}
		if page.NextCursor == nil {
			return leaders
		}
		req.Cursor = (*kmsg.DescribeTopicPartitionsRequestCursor)(page.NextCursor)
	}
}

func (a adminConn) want(what string, code int16, want error) {
	a.t.Helper()
	if got := kerr.ErrorForCode(code); !errors.Is(got, want) {
		a.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestTopicsComeAndGoAtEveryVersion(t *testing.T) {
	t.Parallel()
	a := dialAdmin(t, brokertest.Start(t))
	for version := range int16(8) {
		spec := kmsg.CreateTopicsRequestTopic{Topic: "orders", NumPartitions: 4, ReplicationFactor: 3}
		a.want("create", a.create(version, spec)[0].ErrorCode, nil)
		a.want("create again", a.create(version, spec)[0].ErrorCode, kerr.TopicAlreadyExists)
		if got := a.leaders()["orders"]; !slices.Equal(got, []int32{1, 1, 1, 1}) {
			t.Errorf("version %d: leaders are %v", version, got)
		}
		req := &kmsg.DeleteTopicsRequest{
			Version: min(
				version,
				6,
			), TopicNames: []string{"orders"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("orders")}},
		}
		a.want("delete", brokertest.Do[*kmsg.DeleteTopicsResponse](a.conn, req).Topics[0].ErrorCode, nil)
		a.want(
			"delete again",
			brokertest.Do[*kmsg.DeleteTopicsResponse](a.conn, req).Topics[0].ErrorCode,
			kerr.UnknownTopicOrPartition,
		)
	}
}

func TestRefusedTopicsChangeNothing(t *testing.T) {
	t.Parallel()
	type spec = kmsg.CreateTopicsRequestTopic
	a := dialAdmin(t, brokertest.Start(t))
	a.mustCreate("a.b", 2)
	for want, change := range map[*kerr.Error][]func(*spec){
		kerr.InvalidTopicException:    {func(s *spec) { s.Topic = "a\x00\xff" }, func(s *spec) { s.Topic = "a_b" }},
		kerr.InvalidPartitions:        {func(s *spec) { s.NumPartitions = 0 }},
		kerr.PolicyViolation:          {func(s *spec) { s.NumPartitions = 10_001 }},
		kerr.InvalidReplicationFactor: {func(s *spec) { s.ReplicationFactor = 0 }},
		kerr.InvalidConfig: {
			func(s *spec) { s.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms"}} },
			func(s *spec) {
				s.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("1\x00")}}
			},
		},
		kerr.InvalidReplicaAssignment: {func(s *spec) {
			s.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: 1, Replicas: []int32{1}}}
		}},
	} {
		for _, spoil := range change {
			s := spec{Topic: "new", NumPartitions: -1, ReplicationFactor: -1}
			spoil(&s)
			result := a.create(7, s)[0]
			if a.want(fmt.Sprint(s), result.ErrorCode, want); result.ErrorMessage == nil {
				t.Errorf("%v was refused with no message", s)
			}
		}
	}
	dryRun := &kmsg.CreateTopicsRequest{
		Version:      7,
		ValidateOnly: true,
		Topics:       []spec{{Topic: "new", NumPartitions: 1, ReplicationFactor: 1}},
	}
	a.want("validate only", brokertest.Do[*kmsg.CreateTopicsResponse](a.conn, dryRun).Topics[0].ErrorCode, nil)
	a.want("grow to the same count", a.grow("a.b", 2), kerr.InvalidPartitions)
	a.want("grow past the limit", a.grow("a.b", 10_001), kerr.PolicyViolation)
	a.want("grow a missing topic", a.grow("new", 2), kerr.UnknownTopicOrPartition)
	if got := a.leaders(); len(got) != 1 || len(got["a.b"]) != 2 {
		t.Errorf("topics are %v, want only a.b with 2 partitions", got)
	}
}

func TestConcurrentGrowthEndsAtTheLargestCount(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	brokers := []*brokertest.Broker{c.Start(), c.Start()}
	a := dialAdmin(t, brokers[0])
	a.mustCreate("orders", 1)
	var growers sync.WaitGroup
	for count := int32(2); count <= 8; count++ {
		grower := dialAdmin(t, brokers[count%2])
		growers.Go(func() {
			if code := grower.grow("orders", count); code != 0 && (count == 8 || code != kerr.InvalidPartitions.Code) {
				t.Errorf("grow to %d: %v", count, kerr.ErrorForCode(code))
			}
		})
	}
	growers.Wait()
	for _, b := range brokers {
		if got := dialAdmin(t, b).leaders()["orders"]; len(got) != 8 || slices.Contains(got, -1) {
			t.Errorf("leaders are %v, want 8", got)
		}
	}
	client := brokers[1].Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "orders", Partition: 7}).FirstErr(); err != nil {
		t.Errorf("produce to the last partition: %v", err)
	}
}

func TestClusterIsDescribedAsMetadataDescribesIt(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	c.Start()
	b := c.Start()
	a := dialAdmin(t, b)
	a.mustCreate("orders", 1)
	want, err := kadm.NewClient(b.Client()).BrokerMetadata(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	got := brokertest.Do[*kmsg.DescribeClusterResponse](a.conn, kmsg.NewPtrDescribeClusterRequest())
	if got.ClusterID != want.Cluster || got.ControllerID != want.Controller || len(got.Brokers) != 2 ||
		got.Brokers[1].Port != want.Brokers[1].Port {
		t.Errorf("DescribeCluster gave %+v, and Metadata %+v", got, want)
	}

	election := &kmsg.ElectLeadersRequest{
		Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "orders", Partitions: []int32{0, 1}}},
	}
	results := brokertest.Do[*kmsg.ElectLeadersResponse](a.conn, election).Topics[0].Partitions
	a.want("elect a leader", results[0].ErrorCode, kerr.ElectionNotNeeded)
	a.want("elect a leader of nothing", results[1].ErrorCode, kerr.UnknownTopicOrPartition)

	var names []string
	list := &kmsg.ListConfigResourcesRequest{Version: 1}
	for _, r := range brokertest.Do[*kmsg.ListConfigResourcesResponse](a.conn, list).ConfigResources {
		names = append(names, r.Name)
	}
	if !slices.Equal(names, []string{"1", "2", "orders"}) {
		t.Errorf("resources with settings are %q", names)
	}
}
