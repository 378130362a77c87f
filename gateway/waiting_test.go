package gateway_test

import (
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// In these tests, requests wait for longer than a client may stall, and together pass a budget of memory.
const longWait = mempool.MaxStall * 3 / 2

func idleFetch(partitions []int32, maxWait time.Duration) *kmsg.FetchRequest {
	topic := kmsg.FetchRequestTopic{Topic: "idle"}
	for _, index := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = index, 1<<20
		topic.Partitions = append(topic.Partitions, p)
	}
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis = 12, 1, int32(maxWait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{topic}
	return req
}

// produceToIdle has a record of that size for one partition.
func produceToIdle(version int16, partition int32, size int) *kmsg.ProduceRequest {
	item := recordtest.Item{Value: make([]byte, size), Timestamp: time.Now().UnixMilli()}
	sent := kmsg.ProduceRequestTopicPartition{Partition: partition, Records: recordtest.Build(recordtest.Spec{}, item)}
	topic := kmsg.ProduceRequestTopic{Topic: "idle", Partitions: []kmsg.ProduceRequestTopicPartition{sent}}
	return &kmsg.ProduceRequest{Version: version, Acks: -1, Topics: []kmsg.ProduceRequestTopic{topic}}
}

func dialMany(b *brokertest.Broker, count int) (conns []*brokertest.Conn) {
	for range count {
		conns = append(conns, b.Dial())
	}
	return conns
}

func sendOnEach(conns []*brokertest.Conn, req kmsg.Request) {
	for _, conn := range conns {
		conn.Send(req)
	}
}

func receiveOnEach[Resp kmsg.Response](t *testing.T, conns []*brokertest.Conn, req kmsg.Request) (answers []Resp) {
	t.Helper()
	for i, conn := range conns {
		resp, err := conn.Receive(req)
		if err != nil {
			t.Fatalf("client %d of %d got no answer to its %s: %v", i+1, len(conns), kmsg.NameForKey(req.Key()), err)
		}
		answers = append(answers, resp.(Resp))
	}
	return answers
}

// startWithRemotePartitions returns a broker behind one address, and that many partitions that another one leads.
func startWithRemotePartitions(t *testing.T, count int32, options ...brokertest.Option) (*brokertest.Broker, []int32) {
	first := brokertest.Start(t, append(options, behindOneAddress)...)
	first.Start()
	a := dialAdmin(t, first)
	a.mustCreate("idle", 2*count)
	var remote []int32
	for index, leader := range a.leaders()["idle"] {
		if leader == 2 {
			remote = append(remote, int32(index))
		}
	}
	must.Equal(t, "partitions of the second broker", int(count), len(remote))
	return first, remote
}

// The fetches wait at the broker that passes them on, and at their leader.
func TestWaitingConsumersKeepTheirConnections(t *testing.T) {
	t.Parallel()
	var log limitLines
	b, partitions := startWithRemotePartitions(t, 100, log.Collect)
	consumers, idle := dialMany(b, 700), idleFetch(partitions, longWait)
	// Each consumer's stream to the leader is opened first. If all were opened at once on a busy machine, some would
	// pass the timeout of the handshake, and their consumers would be told to retry.
	for _, conn := range consumers {
		must.Eventually(t, "a fetch reaches the leader", func() bool {
			answer := brokertest.Do[*kmsg.FetchResponse](conn, idleFetch(partitions[:1], 0))
			return answer.Topics[0].Partitions[0].ErrorCode == 0
		})
	}
	sendOnEach(consumers, idle)
	receiveOnEach[*kmsg.FetchResponse](t, consumers, idle)

	patient := idleFetch(partitions, time.Hour)
	sendOnEach(consumers, patient)
	brokertest.Do[*kmsg.ProduceResponse](b.Dial(), produceToIdle(9, partitions[99], 1))
	for _, answer := range receiveOnEach[*kmsg.FetchResponse](t, consumers, patient) {
		if last := answer.Topics[0].Partitions[99]; last.Partition != partitions[99] || len(last.RecordBatches) == 0 {
			t.Fatalf("a consumer was woken with %+v", last)
		}
	}
	if log.Has("limit=") {
		t.Error("the log names a limit")
	}
}

func TestAFetchWithNoMemoryToWaitInIsAnsweredAtOnce(t *testing.T) {
	t.Parallel()
	var log limitLines
	b := brokertest.Start(t, log.Collect)
	dialAdmin(t, b).mustCreate("idle", 1)
	consumers, wide := dialMany(b, 24), idleFetch(make([]int32, 10_000), time.Hour)
	sendOnEach(consumers, wide)
	answered := make(chan error, len(consumers))
	var readers sync.WaitGroup
	for _, conn := range consumers {
		readers.Go(func() {
			_, err := conn.Receive(wide)
			answered <- err
		})
	}
	// The topic is still empty, so only a fetch that could not wait has an answer.
	must.Succeed(t, <-answered)
	log.await(t, "request-memory")
	brokertest.Do[*kmsg.ProduceResponse](b.Dial(), produceToIdle(9, 0, 1))
	readers.Wait()
	close(answered)
	for err := range answered {
		must.Succeed(t, err)
	}
	next := idleFetch([]int32{0}, time.Hour)
	sendOnEach(consumers, next)
	receiveOnEach[*kmsg.FetchResponse](t, consumers, next)
}

func liveHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// This test measures the heap, so no other runs beside it.
func TestWaitingMembersKeepTheirConnectionsAndNotTheirRequests(t *testing.T) {
	b := brokertest.Start(t, func(c *broker.Config) { c.Groups.InitialDelay = longWait })
	members := dialMany(b, 40)
	join := &kmsg.JoinGroupRequest{
		Version: 3, Group: "large", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "t",
		// The group keeps only the first of two protocols with one name.
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}, {Name: "p", Metadata: make([]byte, 2<<20)}},
	}
	sync := &kmsg.SyncGroupRequest{
		Version: 2, Group: "large",
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberAssignment: make([]byte, 2<<20)}},
	}
	// The requests of either kind come to 80 MiB.
	ceiling := liveHeapBytes() + 30<<20
	requireFreed := func() {
		t.Helper()
		liveHeapBytes() // The buffer pool lets go in two collections.
		if over := liveHeapBytes() - ceiling; over > 0 {
			t.Errorf("the waiting requests hold %d MiB too much", over>>20)
		}
	}
	sendOnEach(members, join)
	requireFreed()
	joined := receiveOnEach[*kmsg.JoinGroupResponse](t, members, join)
	leader := slices.IndexFunc(joined, func(j *kmsg.JoinGroupResponse) bool { return j.MemberID == j.LeaderID })
	sendSync := func(i int) {
		sync.MemberID, sync.Generation = joined[i].MemberID, joined[i].Generation
		members[i].Send(sync)
	}
	for i := range members {
		if i != leader {
			sendSync(i)
		}
	}
	requireFreed()
	sync.GroupAssignment = nil
	sendSync(leader)
	for _, answer := range receiveOnEach[*kmsg.SyncGroupResponse](t, members, sync) {
		must.Equal(t, "the answer to SyncGroup", 0, answer.ErrorCode)
	}
}

// This test keeps the processor busy while its commits have a deadline, so no other runs beside it.
func TestThrottledClientsKeepTheirConnections(t *testing.T) {
	const rate, delayedVersion = 100_000, 5
	b := brokertest.Start(t)
	a := dialAdmin(t, b)
	a.mustCreate("idle", 1)
	a.want("a quota", a.setQuota("test", "producer_byte_rate", rate), nil)
	producers, wide := dialMany(b, 100), produceToIdle(delayedVersion, 0, 1)
	wide.Topics[0].Partitions = append(wide.Topics[0].Partitions, make([]kmsg.ProduceRequestTopicPartition, 900)...)
	// This puts all who share the quota two seconds behind.
	brokertest.Do[*kmsg.ProduceResponse](a.conn, produceToIdle(9, 0, 3*rate))
	sendOnEach(producers, wide)
	for _, answer := range receiveOnEach[*kmsg.ProduceResponse](t, producers, wide) {
		a.want("a throttled batch", answer.Topics[0].Partitions[0].ErrorCode, nil)
	}
}

func TestAClientThatWaitsForAnAnswerIsNotIdle(t *testing.T) {
	t.Parallel()
	var log limitLines
	b := brokertest.Start(t, log.Collect, func(c *broker.Config) { c.Gateway.IdleTimeout = longWait / 2 })
	a := dialAdmin(t, b)
	a.mustCreate("idle", 1)
	began := time.Now()
	brokertest.Do[*kmsg.FetchResponse](a.conn, idleFetch([]int32{0}, longWait))
	if waited := time.Since(began); waited < longWait {
		t.Errorf("the fetch was cut short after %v", waited)
	}
	brokertest.Do[*kmsg.ApiVersionsResponse](a.conn, new(kmsg.ApiVersionsRequest))
	log.awaitClosed(t, a.conn, "idle-timeout")
}

func TestAForwardedFetchEndsWhenItsClientHasSentItsLast(t *testing.T) {
	t.Parallel()
	b, partitions := startWithRemotePartitions(t, 1)
	conn, patient := b.Dial(), idleFetch(partitions, time.Hour)
	conn.Send(patient)
	must.Succeed(t, conn.Conn.(*net.TCPConn).CloseWrite())
	must.Get(conn.Receive(patient))(t)
}
