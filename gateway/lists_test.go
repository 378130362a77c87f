package gateway_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// sharedAddress is never resolved: clients reach it through a balancer.
const sharedAddress = "localhost:9092"

func behindOneAddress(c *broker.Config) { c.Advertise = []string{sharedAddress} }

// balancer dials brokers as a load balancer may: two connections in a row land on the same one.
type balancer struct {
	brokers []*brokertest.Broker
	shared  bool
	dialled atomic.Int64
}

func (b *balancer) Dial(network, address string) (net.Conn, error) {
	return b.DialContext(context.Background(), network, address)
}

func (b *balancer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if b.shared {
		address = b.brokers[int(b.dialled.Add(1))/2%len(b.brokers)].Addr
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// listedCluster is three brokers that each lead some groups, transactional ids and partitions.
type listedCluster struct {
	*balancer
	// names are those of the groups, and of the transactional ids.
	names []string
}

const listedPartitions = 6

func startListedCluster(t *testing.T, shared bool) listedCluster {
	var options []brokertest.Option
	if shared {
		options = append(options, behindOneAddress)
	}
	cluster := brokertest.NewCluster(t, options...)
	brokers := []*brokertest.Broker{cluster.Start(), cluster.Start(), cluster.Start()}
	c := listedCluster{balancer: &balancer{brokers: brokers, shared: shared}}
	brokertest.Eventually(t, "the group shards are spread", func() bool {
		return cluster.Int(`SELECT count(*) FROM (SELECT FROM group_shards WHERE leader IS NOT NULL
			GROUP BY leader HAVING count(*) IN (21, 22)) even`) == 3 &&
			cluster.Int(`SELECT count(leader) FROM group_shards`) == 64
	})
	dialAdmin(t, brokers[0]).mustCreate("orders", listedPartitions)
	client := brokers[0].Client(kgo.Dialer(c.DialContext), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	for partition := range int32(listedPartitions) {
		record := &kgo.Record{Topic: "orders", Partition: partition, Value: make([]byte, 32)}
		must.Succeed(t, client.ProduceSync(t.Context(), record).FirstErr())
	}
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 1, -1)
	for i := range 12 {
		name := fmt.Sprintf("name-%02d", i)
		c.names = append(c.names, name)
		must.Succeed(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), name, offsets))
		init := kmsg.NewPtrInitProducerIDRequest()
		init.TransactionalID, init.TransactionTimeoutMillis = &name, 60_000
		must.Succeed(t, kerr.ErrorForCode(must.Get(init.RequestWith(t.Context(), client))(t).ErrorCode))
	}
	return c
}

// askEveryNode returns the answers by node, which the client has not merged.
func askEveryNode[Resp kmsg.Response](t *testing.T, client *kgo.Client, req kmsg.Request) map[int32]Resp {
	answers := map[int32]Resp{}
	for _, shard := range client.RequestSharded(t.Context(), req) {
		must.Succeed(t, shard.Err)
		answers[shard.Meta.NodeID] = shard.Resp.(Resp)
	}
	return answers
}

// storedBytes returns the sizes that all nodes together list for each partition.
func storedBytes(t *testing.T, client *kgo.Client) map[int32][]int64 {
	sizes := map[int32][]int64{}
	for _, answer := range askEveryNode[*kmsg.DescribeLogDirsResponse](t, client, new(kmsg.DescribeLogDirsRequest)) {
		for _, topic := range answer.Dirs[0].Topics {
			for _, p := range topic.Partitions {
				sizes[p.Partition] = append(sizes[p.Partition], p.Size)
			}
		}
	}
	return sizes
}

// A batch is 61 bytes of header, and 7 around each short value.
var listedSizes = map[int32][]int64{0: {100}, 1: {100}, 2: {100}, 3: {100}, 4: {100}, 5: {100}}

func (c listedCluster) checkWithFranzGo(t *testing.T, options ...kgo.Opt) {
	client := c.brokers[0].Client(append(options, kgo.Dialer(c.DialContext), kgo.ClientID(t.Name()))...)
	var groups, ids []string
	for _, answer := range askEveryNode[*kmsg.ListGroupsResponse](t, client, kmsg.NewPtrListGroupsRequest()) {
		for _, g := range answer.Groups {
			groups = append(groups, g.Group)
		}
	}
	must.Equal(t, "groups", c.names, slices.Sorted(slices.Values(groups)))
	list := kmsg.NewPtrListTransactionsRequest()
	for _, answer := range askEveryNode[*kmsg.ListTransactionsResponse](t, client, list) {
		for _, state := range answer.TransactionStates {
			ids = append(ids, state.TransactionalID)
		}
	}
	must.Equal(t, "transactional ids", c.names, slices.Sorted(slices.Values(ids)))
	must.Equal(t, "sizes", listedSizes, storedBytes(t, client))
}

func (c listedCluster) checkCoordinators(t *testing.T) {
	client := c.brokers[0].Client(kgo.Dialer(c.DialContext))
	coordinators := kadm.NewClient(client).FindGroupCoordinators(t.Context(), c.names...)
	for node, answer := range askEveryNode[*kmsg.ListGroupsResponse](t, client, kmsg.NewPtrListGroupsRequest()) {
		for _, g := range answer.Groups {
			must.Equal(t, "the node that lists "+g.Group, coordinators[g.Group].NodeID, node)
		}
	}
}

func (c listedCluster) checkWithKafkaGo(t *testing.T) {
	transport := &kafka.Transport{Dial: c.DialContext}
	defer transport.CloseIdleConnections()
	client := kafka.Client{Addr: kafka.TCP(c.brokers[0].Addr), Transport: transport}
	for range 2 {
		var groups []string
		for _, g := range must.Get(client.ListGroups(t.Context(), new(kafka.ListGroupsRequest)))(t).Groups {
			groups = append(groups, g.GroupID)
		}
		must.Equal(t, "groups", c.names, slices.Sorted(slices.Values(groups)))
	}
}

// checkWithSarama asks each batch of nodes at once, and the batches in turn.
func (c listedCluster) checkWithSarama(t *testing.T, clientID string, batch func([]*sarama.Broker) [][]*sarama.Broker) {
	config := sarama.NewConfig()
	config.ClientID, config.Net.Proxy.Enable, config.Net.Proxy.Dialer = clientID, true, c.balancer
	client := must.Get(sarama.NewClient([]string{c.brokers[0].Addr}, config))(t)
	defer client.Close()
	var groups []string
	var mu sync.Mutex
	for _, nodes := range batch(client.Brokers()) {
		var all sync.WaitGroup
		for _, node := range nodes {
			all.Go(func() {
				_ = node.Open(config) // A failure shows in the request.
				listed, err := node.ListGroups(new(sarama.ListGroupsRequest))
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				defer mu.Unlock()
				groups = slices.AppendSeq(groups, maps.Keys(listed.Groups))
			})
		}
		all.Wait()
	}
	must.Equal(t, "groups", c.names, slices.Sorted(slices.Values(groups)))
}

// A broker tells a fan-out by the pauses between its requests. No other test runs beside this one, since a test with
// hundreds of connections in the same process would stretch those pauses.
func TestListsAddUpOverBrokers(t *testing.T) {
	namesNoNode := kversion.Stable()
	namesNoNode.SetMaxKeyVersion(kmsg.ApiVersions.Int16(), 4)
	type nodes = []*sarama.Broker
	atOnce := func(all nodes) []nodes { return []nodes{all} }
	inTurn := func(all nodes) []nodes { return slices.Collect(slices.Chunk(all, 1)) }
	for mode, shared := range map[string]bool{"own addresses": false, "one address": true} {
		t.Run(mode, func(t *testing.T) {
			c := startListedCluster(t, shared)
			onePerAddress := func(all nodes) []nodes {
				if shared {
					return []nodes{all[:1]}
				}
				return []nodes{all}
			}
			for name, check := range map[string]func(*testing.T){
				"franz-go":                 func(t *testing.T) { c.checkWithFranzGo(t) },
				"franz-go, naming no node": func(t *testing.T) { c.checkWithFranzGo(t, kgo.MaxVersions(namesNoNode)) },
				"coordinators":             c.checkCoordinators,
				"kafka-go":                 c.checkWithKafkaGo,
				"Sarama in turn":           func(t *testing.T) { c.checkWithSarama(t, "sarama", inTurn) },
				"as kafka_exporter asks": func(t *testing.T) {
					c.checkWithSarama(t, "kafka_exporter", atOnce)
					c.checkWithSarama(t, "kafka_exporter", onePerAddress)
				},
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					check(t)
				})
			}
		})
	}
}

func TestSizesAddUpAfterABrokerHasLeft(t *testing.T) {
	t.Parallel()
	c := startListedCluster(t, false)
	c.brokers[0].Stop()
	if c.brokers[0].Int(`SELECT count(*) FROM segments`) == 0 {
		t.Fatal("stopping a broker wrote no segment")
	}
	must.Equal(t, "sizes, partly in segments", listedSizes, storedBytes(t, c.brokers[1].Client()))
}

func TestAConnectionForAnotherNodeOrClusterIsSentBack(t *testing.T) {
	t.Parallel()
	first := brokertest.Start(t)
	first.Start()
	a := dialAdmin(t, first)
	cluster := brokertest.Do[*kmsg.MetadataResponse](a.conn, &kmsg.MetadataRequest{Version: 2}).ClusterID
	for name, tc := range map[string]struct {
		cluster *string
		node    int32
		want    error
	}{
		"no names":        {nil, -1, nil},
		"the right names": {cluster, 1, nil},
		"only a node":     {nil, 1, kerr.InvalidRequest},
		"only a cluster":  {cluster, -1, kerr.InvalidRequest},
		"another cluster": {new("another"), 1, kerr.RebootstrapRequired},
		"another node":    {cluster, 2, kerr.RebootstrapRequired},
	} {
		a.want(name, brokertest.Do[*kmsg.ApiVersionsResponse](a.conn, &kmsg.ApiVersionsRequest{
			Version: 5, ClientSoftwareName: "test", ClientSoftwareVersion: "1", ClusterID: tc.cluster, NodeID: tc.node,
		}).ErrorCode, tc.want)
	}
}
