package gateway_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func numberedTopics(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s.%d", prefix, i)
	}
	return names
}

func TestARequestForManyTopicsTakesFewRoundTrips(t *testing.T) {
	b := brokertest.Start(t)
	admin, conn, ctx := kadm.NewClient(b.Client()), b.Dial(), t.Context()
	names := numberedTopics("orders", 300)
	roundTrips := func() int {
		samples := metricstest.Scrape(t, b.HTTPAddr)
		return int(samples.Sum("varve_postgres_statement_duration_seconds_count", "purpose", "other"))
	}
	// The limit allows for the polls that go on meanwhile.
	measure := func(what string, request func(), countSQL string) {
		before := roundTrips()
		request()
		if trips := roundTrips() - before; trips == 0 || trips >= len(names) {
			t.Errorf("%s %d topics took %d round trips", what, len(names), trips)
		}
		must.Equal(t, "topics after "+what, int64(len(names)), b.Int(countSQL))
	}
	measure("creating", func() { must.Succeed(t, must.Get(admin.CreateTopics(ctx, 1, 3, nil, names...))(t).Error()) },
		`SELECT count(*) FROM topics`)
	measure("growing", func() { must.Succeed(t, must.Get(admin.UpdatePartitions(ctx, 2, names...))(t).Error()) },
		`SELECT count(*) FROM partitions WHERE index = 1 AND leader IS NOT NULL`)
	measure("altering", func() {
		must.Get(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "segment.ms", Value: new("6")}}, names...))(t)
	}, `SELECT count(*) FROM topics WHERE overrides ->> 'segment.ms' = '6'`)
	measure("deleting", func() { must.Succeed(t, must.Get(admin.DeleteTopics(ctx, names...))(t).Error()) },
		`SELECT count(*) FROM topics WHERE deleted_at IS NOT NULL`)
	measure("auto-creating", func() {
		req := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true}
		for _, name := range numberedTopics("demanded", len(names)) {
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
		brokertest.Do[*kmsg.MetadataResponse](conn, req)
	}, `SELECT count(*) FROM topics WHERE deleted_at IS NULL`)
}

func TestEachTopicOfARequestHasItsOwnOutcome(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	a, other := dialAdmin(t, c.Start()), dialAdmin(t, c.Start())
	a.mustCreate("m", 2)
	var specs []kmsg.CreateTopicsRequestTopic
	for _, name := range []string{"z", "m", "a.b", "a_b", "not legal", "b"} {
		specs = append(specs, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 2, ReplicationFactor: 1})
	}
	wants := []error{nil, kerr.TopicAlreadyExists, nil, kerr.InvalidTopicException, kerr.InvalidTopicException, nil}
	for i, result := range a.create(7, specs...) {
		a.want("create "+result.Topic, result.ErrorCode, wants[i])
	}
	for name, leaders := range other.leaders() {
		must.Equal(t, "leaders of "+name, []int32{1, 2}, slices.Sorted(slices.Values(leaders)))
	}

	deletion := &kmsg.DeleteTopicsRequest{TopicNames: []string{"missing", "m", "z"}}
	wants = []error{kerr.UnknownTopicOrPartition, nil, nil}
	for i, result := range brokertest.Do[*kmsg.DeleteTopicsResponse](a.conn, deletion).Topics {
		a.want("delete "+*result.Topic, result.ErrorCode, wants[i])
	}
	a.mustCreate("m", 1)
	var listed []string
	for _, topic := range brokertest.Do[*kmsg.MetadataResponse](other.conn, &kmsg.MetadataRequest{Version: 12}).Topics {
		listed = append(listed, fmt.Sprintf("%s:%d", *topic.Topic, len(topic.Partitions)))
	}
	must.Equal(t, "topics", []string{"a.b:2", "b:2", "m:1"}, listed)
}

func TestARequestFillsTheClusterExactly(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	// Rows of an old layout version count, though the broker never loads them.
	b.Exec(`
INSERT INTO topics (id, name, overrides, layout_version)
SELECT gen_random_uuid(), 't' || n, '{}', 0 FROM generate_series(3, 50000) n;
INSERT INTO partitions (id, topic_id, index) OVERRIDING SYSTEM VALUE SELECT 1e6, id, 0 FROM topics WHERE name = 't3'`)
	a := dialAdmin(t, b)
	var specs []kmsg.CreateTopicsRequestTopic
	for _, name := range []string{"a", "t3", "b", "c"} {
		specs = append(specs, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: 1})
	}
	wants := []error{nil, kerr.TopicAlreadyExists, nil, kerr.PolicyViolation}
	for i, result := range a.create(7, specs...) {
		a.want("create "+result.Topic, result.ErrorCode, wants[i])
	}
}
