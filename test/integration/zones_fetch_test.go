package integration

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

// fetchZones is a topic whose partitions each have a leader in a zone of its own, behind one address.
type fetchZones struct {
	t *testing.T
	// leaders and producers are by partition. A producer is connected to its partition's leader.
	leaders   []*brokertest.Broker
	producers []topic
}

func nothingInline(c *broker.Config) { c.Log.InlineRate = 0 }

func startFetchZones(t *testing.T, zones int32, options ...brokertest.Option) fetchZones {
	t.Helper()
	t.Parallel()
	waitsForEveryGet := func(c *broker.Config) { c.Log.GetTimeout, c.Log.CheckpointInterval = must.Timeout, time.Hour }
	cluster := brokertest.NewCluster(t, append([]brokertest.Option{oneAddress, waitsForEveryGet}, options...)...)
	var brokers []*brokertest.Broker
	for zone := range zones {
		brokers = append(brokers, cluster.Start(brokertest.InZone(string('a'+zone))))
	}
	z, tp := fetchZones{t: t}, createTopic(t, brokers[zones-1], "zoned", zones)
	described := brokertest.Do[*kmsg.MetadataResponse](tp.conn, metadataRequest(9, false, tp.name))
	for index, p := range described.Topics[0].Partitions {
		leader := brokers[p.Leader-1]
		must.Equal(t, "a broker leads two partitions", false, slices.Contains(z.leaders, leader))
		z.leaders, z.producers = append(z.leaders, leader), append(z.producers, tp.on(leader))
		z.producers[index].served(zones)
	}
	return z
}

func (z fetchZones) write(index int32, values ...string) {
	z.t.Helper()
	for _, value := range values {
		req := z.producers[index].produceRequest(usualProduce, recordtest.Values(value))
		req.Topics[0].Partitions[0].Partition = index
		expectCode(z.t, "produce", z.producers[index].produce(req)[0].ErrorCode, nil)
	}
}

// consumer returns a connection to the leader of the last partition, whose streams to the other leaders are open.
func (z fetchZones) consumer() topic {
	z.t.Helper()
	tp := z.producers[0].on(z.leaders[len(z.leaders)-1])
	// No batch is read from beyond the end.
	req := tp.fetchRequest(usualFetch, slices.Repeat([]int64{1 << 40}, len(z.leaders))...)
	must.Eventually(z.t, "each leader answers", func() bool {
		return !slices.ContainsFunc(tp.fetch(req), func(p kmsg.FetchResponseTopicPartition) bool {
			return p.ErrorCode != kerr.OffsetOutOfRange.Code
		})
	})
	return tp
}

// counted returns a metric of the consumers' broker.
func (z fetchZones) counted(name string) int {
	return int(metricstest.Scrape(z.t, z.leaders[len(z.leaders)-1].HTTPAddr).Sum(name))
}

func (z fetchZones) gets(folder string) int {
	return len(slices.DeleteFunc(z.leaders[0].Bucket.Calls(), func(call buckettest.Call) bool {
		return call.Op != buckettest.Read || !strings.HasPrefix(call.Key, folder)
	}))
}

// checkpoint has all that has been written moved into segments, and then lets later records stay in the journal.
func (z fetchZones) checkpoint() {
	z.t.Helper()
	set := func(value string) {
		succeed(z.t, z.producers[0].conn, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: z.producers[0].name,
			Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "segment.ms", Value: &value}},
		}}})
	}
	set("1")
	must.Eventually(z.t, "the journal is empty", func() bool {
		return z.leaders[0].Int(`SELECT count(*) FROM journal`) == 0
	})
	set("3600000")
}

func batchesIn(t *testing.T, answers []kmsg.FetchResponseTopicPartition) (counts []int) {
	t.Helper()
	for _, answer := range answers {
		expectCode(t, "fetch", answer.ErrorCode, nil)
		counts = append(counts, len(valuesOf(t, answer.RecordBatches)))
	}
	return counts
}

func TestConsumersInAnotherZoneReadTheBucketAndShareItsGets(t *testing.T) {
	z := startFetchZones(t, 2, nothingInline)
	values := slices.Repeat([]string{strings.Repeat("x", 500_000)}, 3)
	z.write(0, values...)
	for range 10 {
		z.consumer().expect(values...)
	}
	must.Equal(t, "GETs of the journal", len(values), z.gets(segment.JournalFolder))

	z.checkpoint()
	z.consumer().expect(values...)
	if z.gets(segment.PacksFolder)+z.gets(segment.SegmentsFolder) == 0 {
		t.Error("no segment was read")
	}
	fetched, crossed := z.counted("varve_fetched_bytes_total"), z.counted("varve_cross_zone_bytes_total")
	must.Equal(t, "the bytes that the consumers' broker counts", 11*3*len(recordtest.Values(values[0])), fetched)
	if crossed == 0 || crossed > fetched/100 {
		t.Errorf("%d bytes crossed zones for %d that were fetched", crossed, fetched)
	}
}

func TestAGetBeginsWhileTheConsumerWaitsForAnEarlierOne(t *testing.T) {
	z := startFetchZones(t, 2, nothingInline)
	consumer, second := z.consumer(), make(chan struct{})
	z.write(0, "a", strings.Repeat("b", 300_000))
	z.leaders[0].Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Read && strings.HasPrefix(call.Key, segment.JournalFolder) {
			select {
			case <-second:
			case <-ctx.Done():
			}
		}
		return nil
	})
	req := consumer.fetchRequest(usualFetch, 0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = 1
	consumer.conn.Send(req)
	must.Eventually(t, "the next object is asked for", func() bool { return z.gets(segment.JournalFolder) == 2 })
	close(second)
	receive[*kmsg.FetchResponse](consumer, req)
}

func TestAFetchOfSeveralLeadersKeepsItsLimits(t *testing.T) {
	z := startFetchZones(t, 3)
	consumer, value := z.consumer(), strings.Repeat("x", 1000)
	size := int32(len(recordtest.Values(value)))

	short := consumer.longPoll(1, 0, 0, 0)
	short.MaxWaitMillis = 10
	must.Equal(t, "batches of a poll that timed out", []int{0, 0, 0}, batchesIn(t, consumer.fetch(short)))
	offsets := make([]int64, 3)
	for index := range int32(3) {
		poll, want := consumer.longPoll(1, offsets...), make([]int, 3)
		consumer.conn.Send(poll)
		z.write(index, value)
		offsets[index], want[index] = 1, 1
		got := batchesIn(t, receive[*kmsg.FetchResponse](consumer, poll).Topics[0].Partitions)
		must.Equal(t, "batches of a poll that one leader ended", want, got)
	}

	poll := consumer.longPoll(6*size, 1, 1, 1)
	consumer.conn.Send(poll)
	for index := range int32(3) {
		z.write(index, value, value)
	}
	got := batchesIn(t, receive[*kmsg.FetchResponse](consumer, poll).Topics[0].Partitions)
	must.Equal(t, "batches of a poll for the bytes of all the leaders", []int{2, 2, 2}, got)

	for name, tc := range map[string]struct {
		total, single int32
		want          []int
	}{
		"one batch above the limits, once":  {1, 1, []int{1, 0, 0}},
		"whole batches within each limit":   {100 * size, 3*size - 1, []int{2, 2, 2}},
		"spent in the order of the request": {4 * size, 100 * size, []int{3, 1, 0}},
	} {
		req := consumer.fetchRequest(usualFetch, 0, 0, 0)
		req.MaxBytes = tc.total
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = tc.single
		}
		must.Equal(t, name, tc.want, batchesIn(t, consumer.fetch(req)))
	}
	must.Equal(t, "GETs for light traffic", 0, z.gets(segment.JournalFolder))

	refused := consumer.longPoll(1<<20, 4, 3, 3)
	refused.Topics[0].Partitions[1].CurrentLeaderEpoch = 1
	answers := consumer.fetch(refused)
	for i, want := range []*kerr.Error{kerr.OffsetOutOfRange, kerr.UnknownLeaderEpoch, nil} {
		expectCode(t, "fetch", answers[i].ErrorCode, want)
	}

	poll = consumer.longPoll(1, 3, 3, 3)
	consumer.conn.Send(poll)
	z.leaders[0].Kill()
	if code := receive[*kmsg.FetchResponse](consumer, poll).Topics[0].Partitions[0].ErrorCode; code != 0 {
		expectCode(t, "a poll whose leader has died", code, kerr.NotLeaderForPartition)
	}
}

func TestRaceALeaderInAnotherZoneMayHaveBeenDeposed(t *testing.T) {
	var proxies []*pgproxy.Proxy
	z := startFetchZones(t, 2, func(c *broker.Config) {
		proxy := pgproxy.Start(t, c.PostgresURL)
		proxies, c.PostgresURL = append(proxies, proxy), proxy.URL
	})
	consumer := z.consumer()
	for _, proxy := range proxies {
		proxy.SetDown(true)
	}
	code := consumer.fetch(consumer.longPoll(1, 5))[0].ErrorCode
	expectCode(t, "an offset beyond an end that Postgres has not confirmed", code, kerr.NotLeaderForPartition)
}

func TestConsumersGetTheLeadersBytesWhileTheBucketIsDown(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"it refuses": func(context.Context) error { return errors.New("refused") },
		"it hangs":   func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			waitsForNoGet := func(c *broker.Config) { c.Log.GetTimeout = time.Millisecond }
			z := startFetchZones(t, 2, nothingInline, waitsForNoGet)
			z.write(0, "in a segment")
			z.checkpoint()
			z.write(0, "in the journal")
			z.leaders[0].Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
				if call.Op == buckettest.Read {
					return fault(ctx)
				}
				return nil
			})
			consumer := z.consumer()
			consumer.expect("in a segment", "in the journal")
			must.Eventually(t, "the newest record comes by itself", func() bool {
				return batchesIn(t, consumer.fetch(consumer.fetchRequest(usualFetch, 1)))[0] == 1
			})
			if failures := z.counted("varve_plan_failures_total"); failures < 2 {
				t.Errorf("%d failures were counted", failures)
			}
		})
	}
}

func TestAFetchAcrossZonesIsChargedOnceForItsRecords(t *testing.T) {
	const size, rate = 130_000, 100_000 // After a second's burst, that is a pause of 300 ms.
	z := startFetchZones(t, 2, nothingInline)
	z.write(0, strings.Repeat("x", size))
	consumer := z.consumer()
	succeed(t, consumer.conn, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: new("test")}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "consumer_byte_rate", Value: rate}},
	}}})
	resp := brokertest.Do[*kmsg.FetchResponse](consumer.conn, consumer.fetchRequest(usualFetch, 0))
	if resp.ThrottleMillis < 300 || resp.ThrottleMillis > 310 {
		t.Errorf("the consumer is throttled for %d ms", resp.ThrottleMillis)
	}
	atLeader := brokertest.Do[*kmsg.FetchResponse](z.producers[0].conn, consumer.fetchRequest(usualFetch, 1))
	must.Equal(t, "the throttle time at the leader", 0, atLeader.ThrottleMillis)
}

func TestBothBrokersOfAFetchAcrossZonesApplyTheirACLs(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, oneAddress)
	lenient := cluster.Start(brokertest.InZone("a"))
	strict := cluster.Start(brokertest.InZone("b"), func(c *broker.Config) { c.Security.ACLs = true })
	tp := topic{t: t, conn: lenient.Dial(), name: "orders"}
	mustCreateTopic(t, tp.conn, tp.name, 2)
	for b, want := range map[*brokertest.Broker]int{strict: 2, lenient: 1} {
		tp = tp.on(b)
		must.Eventually(t, "each partition is served or denied", func() bool {
			served, denied := 0, 0
			for _, answer := range tp.fetch(tp.fetchRequest(usualFetch, 0, 0)) {
				switch answer.ErrorCode {
				case 0:
					served++
				case kerr.TopicAuthorizationFailed.Code:
					denied++
				}
			}
			return denied == want && served == 2-want
		})
	}
}
