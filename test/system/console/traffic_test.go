//go:build integration

package console

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

const (
	markup = `<img src="http://outside.invalid/x" onerror="alert(1)"><script>alert(2)</script>`
	// oddGroup has markup, the parts of a URL, and a character that reverses what follows it.
	oddGroup      = "../<b>a/b</b>?x=1&y#z\u202eevil"
	oddGroupShown = "../<b>a/b</b>?x=1&y#z⟨U+202E⟩evil"

	orderPartitions = 8
)

func produce(t *testing.T, client *kgo.Client, records ...*kgo.Record) {
	t.Helper()
	if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func createTopics(t *testing.T, client *kgo.Client, partitions int32, settings map[string]*string, names ...string) {
	t.Helper()
	admin := kadm.NewClient(client)
	admin.SetTimeoutMillis(int32(harness.Timeout.Milliseconds()))
	created, err := admin.CreateTopics(harness.Context(t), partitions, 1, settings, names...)
	if err == nil {
		err = created.Error()
	}
	if err != nil {
		t.Fatal(err)
	}
}

func order(n int) *kgo.Record {
	// The partitions are of unequal sizes, as real ones are.
	partition := []int32{0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 6, 6, 6, 6, 7, 7}[rand.N(24)]
	customer := fmt.Sprintf("customer-%03d", rand.N(1000))
	return &kgo.Record{Topic: "orders", Partition: partition, Key: []byte(customer), Value: fmt.Appendf(nil,
		`{"order":%d,"customer":%q,"paid":%t,"items":[{"sku":"A-%d","count":%d}],"total":%.2f}`, n, customer, n%3 > 0,
		rand.N(9000), 1+rand.N(4), 200*rand.Float64())}
}

// keepBusy produces and consumes orders until the test ends.
func keepBusy(t *testing.T, broker *harness.Broker, producer *kgo.Client) {
	consumers := []*kgo.Client{
		broker.Client(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing"), kgo.ClientID("billing-1")),
		broker.Client(kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing"), kgo.ClientID(markup)),
	}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	t.Cleanup(func() { stop(); clients.Wait() })
	for _, consumer := range consumers {
		clients.Go(func() {
			for ctx.Err() == nil {
				consumer.PollFetches(ctx)
			}
		})
	}
	clients.Go(func() {
		pace := time.NewTicker(100 * time.Millisecond)
		defer pace.Stop()
		for round, n := 0.0, 0; ctx.Err() == nil; round++ {
			for range int(60 + 30*math.Sin(round/25)) {
				n++
				producer.Produce(ctx, order(n), nil)
			}
			<-pace.C
		}
	})
}
