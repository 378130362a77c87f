package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/metadata/access"
)

func TestMetricsNameOnlyWhatAnAnonymousClientMayDescribe(t *testing.T) {
	t.Parallel()
	const produced, lag = "varve_topic_produced_records_total", "varve_consumer_lag_offsets"
	cluster := brokertest.NewCluster(t, withSASL, oneAddress)
	brokers := []*brokertest.Broker{cluster.Start(), cluster.Start()}
	admin := brokers[1].Dial().Login(brokertest.Admin)
	for _, topic := range []string{"orders", "salaries"} {
		mustCreateTopic(t, admin, topic, 2)
		req := rights.Cases(rights.Names{Topic: topic})[kmsg.Produce].Request.(*kmsg.ProduceRequest)
		req.Version, req.TimeoutMillis = 9, 30_000
		for partition := range int32(2) {
			sent := &req.Topics[0].Partitions[0]
			sent.Partition, sent.Records = partition, recordtest.Values("v")
			brokertest.Eventually(t, "the record is taken", func() bool { return len(codesIn(do(admin, req))) == 0 })
		}
	}
	cluster.Exec(`
INSERT INTO group_offsets (group_id, topic_id, partition, committed_offset, leader_epoch, metadata)
SELECT convert_to(g, 'UTF8'), id, 0, 0, 0, '' FROM topics, unnest(ARRAY['billing', 'payroll']) g`)
	scrape := func() (all metricstest.Samples) {
		for _, b := range brokers {
			all = append(all, metricstest.Scrape(t, b.HTTPAddr)...)
		}
		return all
	}
	namesNone := func(names ...string) {
		t.Helper()
		text := fmt.Sprint(scrape())
		for _, name := range names {
			if strings.Contains(text, name) {
				t.Errorf("the metrics name %q", name)
			}
		}
	}

	brokertest.Eventually(t, "every lag has a series", func() bool { return len(scrape().Select(lag)) == 4 })
	namesNone("orders", "salaries", "billing", "payroll")
	// Sums by topic still work, because both brokers replace a name with the same placeholder.
	all := scrape()
	for _, series := range all.Select(produced) {
		label := string(series.Metric["topic"])
		if all.Sum(produced, "topic", label) != 2 || all.Sum(lag, "topic", label) != 2 {
			t.Errorf("the series of %s do not add up: %v", label, all.Select(produced))
		}
	}
	if total := all.Sum(produced); total != 4 {
		t.Errorf("the topics have %v records in all", total)
	}

	elsewhere := onTopic(access.Describe, "ANONYMOUS", "salaries")
	elsewhere.Host = "127.0.0.2"
	grant(t, admin, onTopic(access.Describe, "ANONYMOUS", "orders"), elsewhere,
		rights.Right{Operation: access.Describe, Resource: access.Group}.Grant("ANONYMOUS", "billing"))
	brokertest.Eventually(t, "what is allowed is named", func() bool {
		all := scrape()
		return all.Sum(produced, "topic", "orders") == 2 && all.Sum(lag, "group", "billing", "topic", "orders") == 1
	})
	namesNone("salaries", "payroll")
}
