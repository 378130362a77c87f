package gateway_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func (a adminConn) setQuota(clientID, key string, rate float64) int16 {
	req := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: rate, Remove: rate == 0}},
	}}}
	return brokertest.Do[*kmsg.AlterClientQuotasResponse](a.conn, req).Entries[0].ErrorCode
}

func TestQuotasAreKeptForTheWholeCluster(t *testing.T) {
	t.Parallel()
	first := brokertest.Start(t)
	a, other := dialAdmin(t, first), first.Start().Dial()
	described := func() []kmsg.DescribeClientQuotasResponseEntry {
		return brokertest.Do[*kmsg.DescribeClientQuotasResponse](other, new(kmsg.DescribeClientQuotasRequest)).Entries
	}
	a.want("a rate", a.setQuota("o'app", "producer_byte_rate", 1), nil)
	a.want("a new rate", a.setQuota("o'app", "producer_byte_rate", 2), nil)
	a.want("a fraction", a.setQuota("o'app", "consumer_byte_rate", 1.5), kerr.InvalidRequest)
	a.want("another quota", a.setQuota("o'app", "request_percentage", 1), kerr.InvalidRequest)
	a.want("a NUL", a.setQuota("a\x00", "producer_byte_rate", 1), kerr.InvalidRequest)
	if got := described(); len(got) != 1 || *got[0].Entity[0].Name != "o'app" || len(got[0].Values) != 1 ||
		got[0].Values[0].Value != 2 {
		t.Errorf("the other broker describes %+v", got)
	}
	a.want("a removal", a.setQuota("o'app", "producer_byte_rate", 0), nil)
	if got := described(); len(got) != 0 {
		t.Errorf("after the removal, the other broker describes %+v", got)
	}
}

// The test asserts only that time has passed, which no slow machine can fail.
func TestQuotasThrottleByVersion(t *testing.T) {
	t.Parallel()
	const size, rate, pause = 130_000, 100_000, 300 * time.Millisecond // After a second's burst.
	for name, tc := range map[string]struct {
		produce, fetch int16
		delayed        bool
	}{"muted": {6, 8, false}, "delayed": {5, 7, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := dialAdmin(t, brokertest.Start(t))
			a.mustCreate("metered", 1)
			a.want("produce", a.setQuota("test", "producer_byte_rate", rate), nil)
			a.want("fetch", a.setQuota("test", "consumer_byte_rate", rate), nil)
			batch := recordtest.Build(
				recordtest.Spec{},
				recordtest.Item{Value: make([]byte, size), Timestamp: time.Now().UnixMilli()},
			)
			fetch := kmsg.NewPtrFetchRequest()
			fetch.Version, fetch.Topics = tc.fetch, []kmsg.FetchRequestTopic{
				{Topic: "metered", Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: size}}},
			}
			produce := &kmsg.ProduceRequest{Version: tc.produce, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
				{Topic: "metered", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: slices.Clone(batch)}}},
			}}
			for _, req := range []kmsg.Request{produce, fetch} {
				began := time.Now()
				millis, _ := brokertest.Do[kmsg.Response](a.conn, req).(kmsg.ThrottleResponse).Throttle()
				if !tc.delayed {
					brokertest.Do[kmsg.Response](a.conn, new(kmsg.ApiVersionsRequest))
				}
				if took := time.Since(began); millis < 300 || millis > 310 || took < pause {
					t.Errorf("%s: throttled for %d ms, and held up for %v", kmsg.NameForKey(req.Key()), millis, took)
				}
			}
		})
	}
}
