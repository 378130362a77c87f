//go:build integration

package bench

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/base/testkit/pgproxy"
	"github.com/varvelog/varve/test/harness"
)

// BenchmarkManyTopics times requests that each name many topics, in a cluster that has many already, with Postgres 2 ms
// away.
func BenchmarkManyTopics(b *testing.B) {
	existing, created, deleted := harness.Size(10_000, 20), harness.Size(1000, 10), harness.Size(200, 2)
	cluster := harness.StartServices(b, harness.Options{})
	distance := pgproxy.Start(b, cluster.PostgresURL)
	cluster.PostgresURL = distance.URL
	admin := kadm.NewClient(cluster.AddBroker().Client())
	create := func(names []string) error {
		results, err := admin.CreateTopics(harness.Context(b), 1, 3, nil, names...)
		return errors.Join(err, results.Error())
	}
	timeOf(b, func() error { return create(topicNames("existing", existing)) })
	distance.SetDelay(2 * time.Millisecond)

	times := map[string][]time.Duration{}
	measure := func(what string, work func() error) { times[what] = append(times[what], timeOf(b, work)) }
	for round := 0; b.Loop(); round++ {
		names := topicNames(fmt.Sprint("round", round), created)
		measure("create", func() error { return create(names) })
		measure("grow", func() error {
			results, err := admin.UpdatePartitions(harness.Context(b), 2, names...)
			return errors.Join(err, results.Error())
		})
		measure("alter", func() error {
			change := []kadm.AlterConfig{{Name: "retention.ms", Value: new("86400000")}}
			results, err := admin.AlterTopicConfigs(harness.Context(b), change, names...)
			for _, result := range results {
				err = errors.Join(err, result.Err)
			}
			return err
		})
		measure("delete", func() error {
			results, err := admin.DeleteTopics(harness.Context(b), names[:deleted]...)
			return errors.Join(err, results.Error())
		})
		measure("create-one", func() error { return create(topicNames(fmt.Sprint("alone", round), 1)) })
	}
	b.ReportMetric(0, "ns/op")
	for what, took := range times {
		b.ReportMetric(percentileMillis(took, 50), what+"-ms")
	}
}

func topicNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s.%d", prefix, i)
	}
	return names
}
