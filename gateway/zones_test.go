package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/ports"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// zoned is brokers with addresses of their own, in the order of their node ids. Each leads two partitions of "orders".
type zoned struct {
	t       *testing.T
	brokers []*brokertest.Broker
}

func startZoned(t *testing.T, zones []string, options ...brokertest.Option) zoned {
	z, c := zoned{t: t}, brokertest.NewCluster(t, options...)
	for _, zone := range zones {
		z.brokers = append(z.brokers, c.Start(brokertest.InZone(zone)))
	}
	admin := kadm.NewClient(z.brokers[0].Client())
	must.Get(admin.CreateTopic(t.Context(), int32(2*len(zones)), 1, nil, "orders"))(t)
	return z
}

// dialAs connects with a client id, and names the library, such as "librdkafka 2.0.2", unless that is empty.
func dialAs(b *brokertest.Broker, clientID, software string) *brokertest.Conn {
	return introduce(b.Dial(), clientID, software)
}

func introduce(conn *brokertest.Conn, clientID, software string) *brokertest.Conn {
	conn.ClientID = clientID
	if name, version, named := strings.Cut(software, " "); named {
		brokertest.Do[*kmsg.ApiVersionsResponse](conn,
			&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: name, ClientSoftwareVersion: version})
	}
	return conn
}

func describeAll(conn *brokertest.Conn) *kmsg.MetadataResponse {
	return brokertest.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 12})
}

// nodeAt returns the id of the broker that listens on a port.
func (z zoned) nodeAt(port int32) int {
	return 1 + slices.IndexFunc(z.brokers, func(b *brokertest.Broker) bool {
		return strings.HasSuffix(b.Addr, ":"+strconv.Itoa(int(port)))
	})
}

// awaitReached waits until the addresses that a connection is told for the nodes lead to those brokers.
func (z zoned) awaitReached(conn *brokertest.Conn, want ...int) {
	z.t.Helper()
	brokertest.Eventually(z.t, fmt.Sprint(conn.ClientID, " is sent to ", want), func() bool {
		return slices.EqualFunc(describeAll(conn).Brokers, want, func(b kmsg.MetadataResponseBroker, id int) bool {
			return z.nodeAt(b.Port) == id
		})
	})
}

func hostsOf(conn *brokertest.Conn) (hosts []string) {
	for _, b := range describeAll(conn).Brokers {
		hosts = append(hosts, b.Host)
	}
	return hosts
}

// ledBy returns the partitions that a node leads.
func (z zoned) ledBy(node int32) (indexes []int32) {
	for _, p := range describeAll(z.brokers[node-1].Dial()).Topics[0].Partitions {
		if p.Leader == node {
			indexes = append(indexes, p.Partition)
		}
	}
	return indexes
}

func fetchOf(rack string, indexes ...int32) *kmsg.FetchRequest {
	req, topic := kmsg.NewPtrFetchRequest(), kmsg.FetchRequestTopic{Topic: "orders"}
	for _, index := range indexes {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = index, 1<<20
		topic.Partitions = append(topic.Partitions, p)
	}
	req.Version, req.Rack, req.Topics = 12, rack, []kmsg.FetchRequestTopic{topic}
	return req
}

func fetchOn(conn *brokertest.Conn, rack string, indexes ...int32) []kmsg.FetchResponseTopicPartition {
	return brokertest.Do[*kmsg.FetchResponse](conn, fetchOf(rack, indexes...)).Topics[0].Partitions
}

// fill writes a value to each partition.
func (z zoned) fill(value []byte, options ...kgo.Opt) {
	client := z.brokers[0].Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	var records []*kgo.Record
	for index := range int32(2 * len(z.brokers)) {
		records = append(records, &kgo.Record{Topic: "orders", Partition: index, Value: value})
	}
	must.Succeed(z.t, client.ProduceSync(z.t.Context(), records...).FirstErr())
}

// drain reads what fill has written.
func (z zoned) drain(options ...kgo.Opt) *kgo.Client {
	client := z.brokers[0].Client(append(options, kgo.ConsumeTopics("orders"))...)
	ctx, cancel := context.WithTimeout(z.t.Context(), brokertest.Timeout)
	defer cancel()
	for read := 0; read < 2*len(z.brokers); {
		fetches := client.PollFetches(ctx)
		must.Succeed(z.t, fetches.Err())
		read += fetches.NumRecords()
	}
	return client
}

func (z zoned) crossed(labels ...string) (bytes int) {
	for _, b := range z.brokers {
		bytes += int(metricstest.Scrape(z.t, b.HTTPAddr).Sum("varve_cross_zone_bytes_total", labels...))
	}
	return bytes
}

func TestABrokersZoneIsItsRack(t *testing.T) {
	t.Parallel()
	z := startZoned(t, []string{"East", ""})
	conn, want := z.brokers[1].Dial(), []*string{new("East"), nil}
	listed := describeAll(conn).Brokers
	must.Equal(t, "racks in Metadata", want, []*string{listed[0].Rack, listed[1].Rack})
	described := brokertest.Do[*kmsg.DescribeClusterResponse](conn, kmsg.NewPtrDescribeClusterRequest()).Brokers
	must.Equal(t, "racks in DescribeCluster", want, []*string{described[0].Rack, described[1].Rack})
	configs := must.Get(kadm.NewClient(z.brokers[0].Client()).DescribeBrokerConfigs(t.Context(), 1))(t)[0].Configs
	at := slices.IndexFunc(configs, func(c kadm.Config) bool { return c.Key == "broker.rack" })
	must.Equal(t, "broker.rack", "East", configs[at].MaybeValue())

	batches := []kmsg.ProduceRequestTopicPartition{{Partition: z.ledBy(1)[0], Records: recordtest.Values("a")}}
	refused := brokertest.Do[*kmsg.ProduceResponse](conn, &kmsg.ProduceRequest{
		Version: 11, Acks: -1, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: "orders", Partitions: batches}},
	})
	must.Equal(t, "the rack in the hint of the leader", want[0], refused.Brokers[0].Rack)
}

func TestAClientThatNamesItsZoneIsGivenAddressesInIt(t *testing.T) {
	t.Parallel()
	z := startZoned(t, []string{"a", "b", "c", ""})
	own := []int{1, 2, 3, 4}
	for _, b := range z.brokers {
		for id, want := range map[string][]int{
			"app,varve_az=a": {1, 1, 1, 4}, "ws_az=B-StreamThread-1": {2, 2, 2, 4}, "varve_az=d": own, "app": own,
		} {
			z.awaitReached(dialAs(b, id, ""), want...)
		}
	}
	inA := dialAs(z.brokers[1], "varve_az=a", "")
	told, plain := describeAll(inA), describeAll(z.brokers[1].Dial())
	must.Equal(t, "leaders, epochs and replicas",
		fmt.Sprint(plain.Topics[0].Partitions), fmt.Sprint(told.Topics[0].Partitions))
	must.Equal(t, "the rack of node 3", "c", *told.Brokers[2].Rack)
	find := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 1, CoordinatorKeys: strings.Split("abcdefgh", "")}
	for _, found := range brokertest.Do[*kmsg.FindCoordinatorResponse](inA, find).Coordinators {
		must.Equal(t, "a coordinator's port", told.Brokers[found.NodeID-1].Port, found.Port)
	}

	// Only a broker in the client's zone stands in for others.
	named := &kmsg.ApiVersionsRequest{
		Version: 5, ClientSoftwareName: "a", ClientSoftwareVersion: "1", ClusterID: told.ClusterID, NodeID: 3,
	}
	for node, want := range map[int][2]int16{
		1: {}, 2: {kerr.RebootstrapRequired.Code, kerr.NotLeaderForPartition.Code},
	} {
		conn := dialAs(z.brokers[node-1], "varve_az=a", "")
		must.Equal(t, "the answer for node 3", want[0], brokertest.Do[*kmsg.ApiVersionsResponse](conn, named).ErrorCode)
		brokertest.Eventually(t, fmt.Sprint("a Fetch for node 3 gets code ", want[1]), func() bool {
			return fetchOn(conn, "", z.ledBy(3)[0])[0].ErrorCode == want[1]
		})
	}

	z.brokers[0].Crash()
	z.awaitReached(inA, own[1:]...)
	z.brokers[0] = z.brokers[1]
	z.fill([]byte("apples"), kgo.ClientID("varve_az=a"))
	z.drain(kgo.ClientID("varve_az=a"))
}

func TestNoTwoNodesHaveOneSpellingForLibrdkafka(t *testing.T) {
	t.Parallel()
	authority := certtest.NewAuthority(t)
	identity := authority.Issue(t, "broker")
	var byName, secure []string
	z := startZoned(t, []string{"a", "b", "c"}, func(c *broker.Config) {
		named, encrypted := ports.Reserve(t), ports.Reserve(t)
		byName, secure = append(byName, named), append(secure, encrypted)
		c.Advertise = []string{c.Listen[0], strings.Replace(named, "127.0.0.1", "Localhost", 1), encrypted}
		c.Listen = append(c.Listen, named, "SSL://"+encrypted)
		c.Security.TLS.Certs, c.Security.TLS.Keys = []string{identity.CertFile}, []string{identity.KeyFile}
	})
	const id, old, recent = "varve_az=b", "librdkafka 2.8.0", "librdkafka 2.10.0"
	same := slices.Repeat([]string{"127.0.0.1"}, 3)
	must.Equal(t, "an IP", []string{"127.0.0.0x1", "127.0.0.1", "127.0.0.0x001"},
		hostsOf(dialAs(z.brokers[0], id, old)))
	must.Equal(t, "an IP for one that does not merge", same, hostsOf(dialAs(z.brokers[0], id, recent)))

	first := *z.brokers[0]
	first.Addr = byName[0]
	must.Equal(t, "a name", []string{"Localhost", "localhost", "LOcalhost"}, hostsOf(dialAs(&first, id, "")))

	first.Addr = secure[0]
	for software, want := range map[string]int{old: 3, recent: 1} {
		addresses := map[string]bool{}
		for _, b := range describeAll(introduce(first.Dial().Encrypt(authority.Trust()), id, software)).Brokers {
			must.Equal(t, "the host under TLS", "127.0.0.1", b.Host)
			addresses[fmt.Sprint(b.Port)] = true
		}
		must.Equal(t, "addresses under TLS for "+software, want, len(addresses))
	}
}

func TestAClientDoesEverythingThroughItsZone(t *testing.T) {
	t.Parallel()
	z := startZoned(t, []string{"a", "b", "c", "a"})
	dial := func(ctx context.Context, _, to string) (net.Conn, error) {
		if to != z.brokers[0].Addr && to != z.brokers[3].Addr {
			t.Errorf("the client left its zone, for %s", to)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", to)
	}
	inZone := []kgo.Opt{kgo.ClientID("varve_az=a"), kgo.Dialer(dial)}
	z.fill([]byte("apples"), inZone...)
	consumer := z.drain(append(inZone, kgo.ConsumerGroup("billing"))...)
	must.Succeed(t, consumer.CommitUncommittedOffsets(t.Context()))
	producer := z.brokers[0].Client(append(inZone, kgo.TransactionalID("payments"))...)
	must.Succeed(t, producer.BeginTransaction())
	must.Succeed(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
	must.Succeed(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	must.Equal(t, "bytes between the client and other zones", 0, z.crossed("peer", "client"))

	// Lists add up, whether or not the client says which node it means. One that does not may get a list twice if its
	// requests are far apart.
	for name, versions := range map[string]*kversion.Versions{"naming": kversion.Tip(), "silent": kversion.V3_9_0()} {
		admin := kadm.NewClient(z.brokers[0].Client(append(inZone, kgo.MaxVersions(versions))...))
		brokertest.Eventually(t, "the lists of a "+name+" client add up", func() bool {
			var listed []int32
			for _, dirs := range must.Get(admin.DescribeAllLogDirs(t.Context(), nil))(t) {
				dirs.EachPartition(func(p kadm.DescribedLogDirPartition) { listed = append(listed, p.Partition) })
			}
			slices.Sort(listed)
			must.Equal(t, "the partitions listed", 8, len(slices.Compact(slices.Clone(listed))))
			return len(listed) == 8
		})
	}
}

func TestAClientIsSentBackWhenItsZoneHasABrokerAgain(t *testing.T) {
	t.Parallel()
	z := startZoned(t, []string{"b"}, func(c *broker.Config) { c.Gateway.ZoneCheckInterval = time.Nanosecond })
	stray, elsewhere := dialAs(z.brokers[0], "varve_az=a", ""), dialAs(z.brokers[0], "varve_az=c", "")
	for range 3 {
		fetchOn(stray, "", 0)
	}
	z.brokers = append(z.brokers, z.brokers[0].Start(brokertest.InZone("a")))
	z.awaitReached(stray, 2, 2)

	// The request that is read before the close has its answer, and the one behind it has none.
	req := fetchOf("", 0)
	stray.Send(req)
	stray.Send(req)
	for range 3 {
		fetchOn(elsewhere, "", 0)
	}
	must.Get(stray.Receive(req))(t)
	if _, err := stray.Receive(req); !errors.Is(err, io.EOF) {
		t.Errorf("the second request gave %v", err)
	}
}

func TestBytesThatCrossZonesAreCounted(t *testing.T) {
	t.Parallel()
	z := startZoned(t, []string{"a", "b"})
	z.fill([]byte("apples"))
	z.drain().Close()
	must.Equal(t, "bytes for clients that name no zone, and go to the leaders", 0, z.crossed("peer", "client"))

	// A request for offsets is always passed on whole. Each partition takes 16 bytes in it, and 26 in its answer.
	const partitions, request, answer = 1000, 16_000, 26_000
	topic, first := kmsg.ListOffsetsRequestTopic{Topic: "orders"}, z.ledBy(2)[0]
	for i := range int32(partitions) {
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: first + i})
	}
	req := &kmsg.ListOffsetsRequest{Version: 4, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{topic}}
	brokertest.Eventually(t, "the request is passed on", func() bool {
		brokertest.Do[*kmsg.ListOffsetsResponse](dialAs(z.brokers[0], "varve_az=a", ""), req)
		return z.crossed("peer", "broker") > answer
	})
	brokertest.Do[*kmsg.ListOffsetsResponse](dialAs(z.brokers[1], "varve_az=a", ""), req)
	for labels, least := range map[[2]string]int{
		{"broker", "sent"}: request, {"broker", "received"}: answer,
		{"client", "received"}: request, {"client", "sent"}: answer,
	} {
		if bytes := z.crossed("peer", labels[0], "direction", labels[1]); bytes < least || bytes > least+8000 {
			t.Errorf("%v is %d, want a little over %d", labels, bytes, least)
		}
	}
}

func preferredOn(conn *brokertest.Conn, rack string, index int32) int32 {
	return fetchOn(conn, rack, index)[0].PreferredReadReplica
}

func TestAConsumerWithARackReadsFromItsZone(t *testing.T) {
	t.Parallel()
	z := startZoned(t, []string{"a", "b", "c"})
	z.fill([]byte("apples"))
	leader, ofB := z.brokers[1], z.ledBy(2)

	conn := leader.Dial()
	advice := fetchOn(conn, " A ", ofB[0])[0]
	if advice.PreferredReadReplica != 1 || advice.ErrorCode != 0 || advice.HighWatermark != 1 ||
		len(advice.RecordBatches) > 0 {
		t.Fatalf("the leader answers %+v", advice)
	}
	must.Equal(t, "the advice for another partition", 1, preferredOn(conn, "a", ofB[1]))
	brokertest.Eventually(t, "a consumer that does not follow it is served", func() bool {
		return len(fetchOn(conn, "a", ofB[0])[0].RecordBatches) > 0
	})
	for _, rack := range []string{"", "b", "d", "a-b"} {
		must.Equal(t, "the advice for the rack "+rack, -1, preferredOn(leader.Dial(), rack, ofB[0]))
	}
	must.Equal(t, "the advice by the client id", 3, preferredOn(dialAs(leader, "varve_az=c", ""), "a", ofB[0]))
	beyond := fetchOf("a", ofB[0])
	beyond.Topics[0].Partitions[0].FetchOffset = 9
	must.Equal(t, "the answer beyond the end", kerr.OffsetOutOfRange.Code,
		brokertest.Do[*kmsg.FetchResponse](leader.Dial(), beyond).Topics[0].Partitions[0].ErrorCode)

	// The stand-in serves its own partitions and those of both other leaders at once, and sends nobody on.
	isUnserved := func(p kmsg.FetchResponseTopicPartition) bool {
		must.Equal(t, "the stand-in's advice", -1, p.PreferredReadReplica)
		return len(p.RecordBatches) == 0
	}
	standIn, all := z.brokers[0].Dial(), slices.Concat(ofB, z.ledBy(1), z.ledBy(3))
	brokertest.Eventually(t, "the stand-in serves them all", func() bool {
		return !slices.ContainsFunc(fetchOn(standIn, "a", all...), isUnserved)
	})
	for client, want := range map[[2]string]int{
		{"billing", "apache-kafka-java 4.1.0"}: 3, {"adminclient-1", "apache-kafka-java 4.1.0"}: 1, {"", "sarama 1"}: 1,
	} {
		replicas := describeAll(dialAs(leader, client[0], client[1])).Topics[0].Partitions[0].Replicas
		slices.Sort(replicas)
		must.Equal(t, fmt.Sprint("replicas for ", client), want, len(slices.Compact(replicas)))
	}
	z.drain(kgo.Rack("a"))

	z.brokers[0].Crash()
	brokertest.Eventually(t, "a zone with no broker gets no advice", func() bool {
		return preferredOn(leader.Dial(), "a", ofB[0]) == -1
	})
}

func TestBehindOneAddressARackChangesNothing(t *testing.T) {
	t.Parallel()
	first := ports.Reserve(t)
	c := brokertest.NewCluster(t, func(c *broker.Config) {
		c.Advertise = []string{strings.Replace(first, "127.0.0.1", "localhost", 1)}
	})
	inA := c.Start(brokertest.InZone("a"), func(c *broker.Config) { c.Listen = []string{first} })
	z := zoned{t, []*brokertest.Broker{inA, c.Start(brokertest.InZone("b"))}}
	must.Get(kadm.NewClient(inA.Client()).CreateTopic(t.Context(), 4, 1, nil, "orders"))(t)
	java := dialAs(inA, "billing", "apache-kafka-java 4.1.0")
	must.Equal(t, "the advice", -1, preferredOn(java, "b", z.ledBy(1)[0]))
	must.Equal(t, "replicas", 1, len(describeAll(java).Topics[0].Partitions[0].Replicas))
	must.Equal(t, "hosts", hostsOf(java), hostsOf(dialAs(inA, "varve_az=b", "")))
}
