package broker_test

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

func TestAnUploadOutlastsTheShutdownOfTheBrokerThatForwardedIt(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t, steadyLease, func(c *broker.Config) {
		c.Advertise, c.Log.InlineRate = []string{"localhost:9092"}, 0
	})
	leader := cluster.Start()
	createTopic(t, leader, "orders", 1)
	front := cluster.Start()
	begun, released := make(chan struct{}), make(chan struct{})
	begin := sync.OnceFunc(func() { close(begun) })
	leader.Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && strings.HasPrefix(call.Key, segment.JournalFolder) {
			begin()
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})

	idle, producer := front.Dial(), front.Dial()
	brokertest.Do[*kmsg.ApiVersionsResponse](idle, &kmsg.ApiVersionsRequest{})
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(func() {
		<-begun
		stopping.Go(front.Stop)
		_, _ = io.Copy(io.Discard, idle.Conn) // It is closed when the broker stops reading its connections.
		close(released)
	})
	defer begin() // The goroutine must end even if there has been no PUT.
	must.Equal(t, "the error code", 0, tryProduce(producer, "orders", 0, recordtest.Values("v")))
}
