package integration

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
	"github.com/varvelog/varve/tiering/segment"
)

// startWithHeldUploads starts a broker that uploads every batch, and whose journal PUTs wait until release is called.
func startWithHeldUploads(t *testing.T) (b *brokertest.Broker, release func()) {
	b = brokertest.Start(t, func(c *broker.Config) { c.Log.InlineRate = 0 })
	released := make(chan struct{})
	b.Bucket.Before(func(ctx context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && strings.HasPrefix(call.Key, segment.JournalFolder) {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	})
	return b, sync.OnceFunc(func() { close(released) })
}

func TestRaceUploadOutlastsItsRequest(t *testing.T) {
	t.Parallel()
	for name, timeoutMillis := range map[string]int32{"the connection closes": 30_000, "the timeout passes": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, release := startWithHeldUploads(t)
			tp := createTopic(t, b, "uploads", 1)
			old := tp.on(b)
			req := old.produceRequest(usualProduce, recordtest.Values("old"))
			req.TimeoutMillis = timeoutMillis
			old.conn.Send(req)
			if timeoutMillis > 1 {
				must.Succeed(t, old.conn.Conn.(*net.TCPConn).CloseWrite())
			}
			answer := receive[*kmsg.ProduceResponse](old, req).Topics[0].Partitions[0]
			expectCode(t, "the old batch", answer.ErrorCode, kerr.NotEnoughReplicas)
			release()
			tp.store(recordtest.Values("new"))
			tp.expect("new")
		})
	}
}

func TestAnUploadWithoutAcksOutlastsItsRequest(t *testing.T) {
	t.Parallel()
	b, release := startWithHeldUploads(t)
	tp := createTopic(t, b, "uploads", 1)
	hasty := tp.on(b)
	req := hasty.produceRequest(usualProduce, recordtest.Values("hung up"))
	req.Acks, req.TimeoutMillis = 0, 1
	hasty.conn.Send(req)
	must.Succeed(t, hasty.conn.Conn.(*net.TCPConn).CloseWrite())
	expectClosed(t, hasty.conn)
	release()
	tp.fetch(tp.longPoll(1, 0))
	tp.expect("hung up")
}
