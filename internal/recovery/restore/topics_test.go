package restore_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
)

func TestARestoreKeepsRetentionAndReplicationFactors(t *testing.T) {
	old := newSite(t)
	must.Get(old.admin.CreateTopic(t.Context(), 1, 3, nil, "default"))(t)
	old.create("chosen", 1, map[string]*string{"retention.ms": new("-1")})
	old.Exec(`
WITH t AS (INSERT INTO topics (id, name, overrides, layout_version)
           VALUES (gen_random_uuid(), 'first-release', '{}', 0) RETURNING id)
INSERT INTO partitions (topic_id, index) SELECT id, 0 FROM t`)
	old.Stop()

	fresh, _ := old.restored(func(c *broker.Config) { c.Gateway.DefaultRetentionMs = 1000 })
	topics := must.Get(fresh.admin.ListTopics(t.Context()))(t)
	got := map[string]string{}
	for _, topic := range must.Get(fresh.admin.DescribeTopicConfigs(t.Context(), topics.Names()...))(t) {
		got[topic.Name] = fmt.Sprintf(
			"%d replicas, %s",
			topics[topic.Name].Partitions.NumReplicas(),
			retentionOf(topic),
		)
	}
	must.Equal(t, "topics", map[string]string{
		"default":       "3 replicas, -1 by default",
		"chosen":        "1 replicas, -1 by choice",
		"first-release": "1 replicas, 604800000 by default",
	}, got)
}

func retentionOf(topic kadm.ResourceConfig) string {
	for _, c := range topic.Configs {
		if c.Key == "retention.ms" && c.Source == kmsg.ConfigSourceDefaultConfig {
			return c.MaybeValue() + " by default"
		} else if c.Key == "retention.ms" {
			return c.MaybeValue() + " by choice"
		}
	}
	return "no retention.ms"
}
