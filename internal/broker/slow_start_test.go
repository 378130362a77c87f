package broker_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func TestABrokerThatIsFencedWhileItStartsTriesAgain(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	// This is what another broker does if the bucket keeps this one waiting for longer than its lease.
	fence := sync.OnceFunc(func() {
		cluster.Exec(`
SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity, sessions s
 WHERE starts_with(application_name, 'varve ' || s.id);
UPDATE sessions SET fenced = true`)
	})
	cluster.Bucket.After(func(_ context.Context, call buckettest.Call) error {
		if call.Op == buckettest.Put && strings.HasPrefix(call.Key, "cluster/serial.") {
			fence()
			if cluster.Int(`SELECT count(*) FROM sessions`) == 1 {
				return context.DeadlineExceeded
			}
		}
		return nil
	})
	cluster.Start()
	must.Equal(t, "sessions", 2, cluster.Int(`SELECT count(*) FROM sessions`))
}
