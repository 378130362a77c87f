package gateway_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func defaultRetention(ms int64) brokertest.Option {
	return func(c *broker.Config) { c.Gateway.DefaultRetentionMs = ms }
}

// retention returns a topic's retention.ms, and whether it is a default or its own.
func (a adminConn) retention(topic string) string {
	c := a.describe(4, kmsg.DescribeConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"retention.ms"},
	})[0].Configs[0]
	sources := map[kmsg.ConfigSource]string{
		kmsg.ConfigSourceDefaultConfig: "default", kmsg.ConfigSourceDynamicTopicConfig: "own",
	}
	return sources[c.Source] + " " + *c.Value
}

// replaceSettings leaves the topic "orders" with one override, of segment.ms.
func (a adminConn) replaceSettings() {
	req := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "segment.ms", Value: new("6")}},
	}}}
	a.want("replace", brokertest.Do[*kmsg.AlterConfigsResponse](a.conn, req).Resources[0].ErrorCode, nil)
}

var deleteRetention = settingEdit{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete}

func TestHistoryStaysWhicheverBrokerAppliesRetention(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t, func(c *broker.Config) {
		c.Log.CheckpointInterval, c.CompactionInterval = 10*time.Millisecond, 10*time.Millisecond
	})
	first := c.Start()
	a := dialAdmin(t, first)
	a.mustCreate("asked", 1)
	a.want("create on demand", a.demand(12, "demanded"), nil)
	first.Stop()

	second := c.Start(defaultRetention(60_000))
	a = dialAdmin(t, second)
	a.mustCreate("brief", 1)
	client := second.Client()
	for _, topic := range []string{"asked", "demanded", "brief"} {
		old := &kgo.Record{Topic: topic, Timestamp: time.Now().AddDate(-1, 0, 0)}
		must.Succeed(t, client.ProduceSync(t.Context(), old).FirstErr())
	}
	brokertest.Eventually(t, "the topic that was written last has expired", func() bool {
		return c.Int(`SELECT log_start FROM partitions p JOIN topics t ON t.id = topic_id WHERE name = 'brief'`) == 1
	})
	must.Equal(t, "logs that have expired", 1, c.Int(`SELECT count(*) FROM partitions WHERE log_start > 0`))
	for topic, want := range map[string]string{
		"asked": "default -1", "demanded": "default -1", "brief": "default 60000",
	} {
		must.Equal(t, "retention of "+topic, want, a.retention(topic))
	}
}

func TestATopicKeepsItsDefaultRetentionUntilItHasItsOwn(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	dialAdmin(t, c.Start()).mustCreate("orders", 1)
	a := dialAdmin(t, c.Start(defaultRetention(60_000)))
	a.wantOverrides(nil)
	a.replaceSettings()
	a.want("delete what is not set", a.edit(deleteRetention), nil)
	a.want("a refused edit", a.edit(settingEdit{Name: "retention.ms", Value: new("soon")}), kerr.InvalidConfig)
	must.Equal(t, "retention after edits that leave it out", "default -1", a.retention("orders"))

	a.want("choose the same value", a.edit(settingEdit{Name: "retention.ms", Value: new("-1")}), nil)
	must.Equal(t, "chosen retention", "own -1", a.retention("orders"))
	a.want("delete", a.edit(deleteRetention), nil)
	must.Equal(t, "retention without the override", "default 60000", a.retention("orders"))
	described := a.describe(4, kmsg.DescribeConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "2", ConfigNames: []string{"log.retention.ms"},
	})
	must.Equal(t, "the broker's default", "60000", *described[0].Configs[0].Value)
}

// The statements are those of the first release, whose brokers apply 7 days to a row without retention.ms.
func TestRetentionBesideABrokerOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	a := dialAdmin(t, b)
	b.Exec(`
WITH c AS (UPDATE cluster SET layout_version = layout_version + 1 RETURNING layout_version),
     t AS (INSERT INTO topics (id, name, overrides, layout_version)
           SELECT gen_random_uuid(), 'orders', '{}', layout_version FROM c RETURNING id)
INSERT INTO partitions (topic_id, index) SELECT id, 0 FROM t`)
	must.Equal(t, "retention of its topic", "default 604800000", a.retention("orders"))
	a.want("raise its minimum", a.edit(settingEdit{Name: "min.insync.replicas", Value: new("2")}), nil)
	must.Equal(t, "replicas and in-sync replicas of its topic", [2]int{1, 3}, a.replicaCounts("orders"))
	a.replaceSettings()
	must.Equal(t, "retention of its topic after an edit", "default 604800000", a.retention("orders"))

	a.mustCreate("default", 1)
	a.mustCreate("chosen", 1, kmsg.CreateTopicsRequestTopicConfig{Name: "retention.ms", Value: new("7776000000")})
	const keptForever = `SELECT count(*) FROM topics WHERE overrides ->> 'retention.ms' = '-1'`
	must.Equal(t, "topics that it keeps for ever", 1, b.Int(keptForever))
	replaceAll := func(overrides string) {
		b.Exec(`
WITH c AS (UPDATE cluster SET layout_version = layout_version + 1 RETURNING layout_version)
UPDATE topics SET overrides = $1, layout_version = c.layout_version FROM c`, overrides)
	}
	replaceAll(`{"segment.ms": "7"}`)
	must.Equal(t, "topics that it keeps for ever after it replaced their settings", 2, b.Int(keptForever))
	for topic, want := range map[string]string{
		"orders": "default 604800000", "default": "default -1", "chosen": "default -1",
	} {
		must.Equal(t, "retention of "+topic, want, a.retention(topic))
	}
	replaceAll(`{"retention.ms": "5"}`)
	must.Equal(t, "retention that was chosen through it", "own 5", a.retention("default"))
}
