package cli

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/testkit/metricstest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

func TestTheCommandLineTheConsoleAndTheMetricsAgreeOnLag(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create orders --partitions 4")
	producer := term.broker.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var records []*kgo.Record
	for i := range int32(40) {
		records = append(records, &kgo.Record{Topic: "orders", Partition: i % 4})
	}
	must.Succeed(t, producer.ProduceSync(t.Context(), records...).FirstErr())

	// Each partition ends at 10. The group is behind in the first, behind the deleted
	// records in the second, past the end in the third, and has no commit in the fourth.
	const want = (10 - 7) + (10 - 6)
	admin := kadm.NewClient(producer)
	var commits, deletions kadm.Offsets
	for partition, offset := range []int64{7, 1, 99} {
		commits.AddOffset("orders", int32(partition), offset, -1)
	}
	deletions.AddOffset("orders", 1, 6, -1)
	must.Succeed(t, admin.CommitAllOffsets(t.Context(), "billing", commits))
	deleted, err := admin.DeleteRecords(t.Context(), deletions)
	must.Succeed(t, err)
	must.Succeed(t, deleted.Error())
	term.broker.Client(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing"), kgo.DisableAutoCommit())

	var group client.Group
	brokertest.Eventually(t, "the member holds every partition", func() bool {
		group = decoded[client.Group](term, "group describe billing")
		return len(group.Offsets) == 4
	})
	same(t, "the command line's lag", group.Lag, want)
	var series metricstest.Samples
	brokertest.Eventually(t, "the lag is measured", func() bool {
		series = metricstest.Scrape(t, term.broker.HTTPAddr).Select("varve_consumer_lag_offsets")
		return len(series) == 1
	})
	same(t, "the metric", series[0].Value, want)

	resp, err := http.Get("http://" + term.broker.HTTPAddr + "/group?name=billing")
	must.Succeed(t, err)
	defer resp.Body.Close()
	page, err := io.ReadAll(resp.Body)
	must.Succeed(t, err)
	if _, lag, _ := strings.Cut(string(page), "<dt>Lag</dt>"); !strings.HasPrefix(
		lag,
		fmt.Sprintf("<dd>%d</dd>", want),
	) {
		t.Errorf("the console's lag is %.20s, want %d", lag, want)
	}
}
