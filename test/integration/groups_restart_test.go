package integration

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestLosingTheCoordinatorCausesNoRebalance(t *testing.T) {
	t.Parallel()
	for event, happen := range map[string]func(*groupFixture){
		"restart": func(w *groupFixture) {
			w.Stop()
			w.Restart()
		},
		"crash": func(w *groupFixture) {
			w.Crash()
			w.Restart()
		},
		"move": func(w *groupFixture) {
			w.Start()
			w.Stop()
			w.Restart() // the clients know only this address
		},
	} {
		for _, protocol := range []string{"cooperative", "uniform"} {
			t.Run(event+" "+protocol, func(t *testing.T) {
				t.Parallel()
				survive(t, start(t, protocols[protocol]...), happen)
			})
		}
	}
}

// heartbeats counts the answers to a client's heartbeats.
type heartbeats struct{ atomic.Int64 }

func (h *heartbeats) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if err == nil && (key == kmsg.Heartbeat.Int16() || key == kmsg.ConsumerGroupHeartbeat.Int16()) {
		h.Add(1)
	}
}

// patientDial waits for a broker to come back. A franz-go member that can reach no broker at all gives up its
// partitions, whatever the broker remembers.
func patientDial(ctx context.Context, network, address string) (net.Conn, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil || !wake.Sleep(ctx, 20*time.Millisecond) {
			return conn, err
		}
	}
}

func survive(t *testing.T, w *groupFixture, happen func(*groupFixture)) {
	// By default franz-go also gives up its partitions if a new connection closes before its first answer, which it
	// takes for a demand for TLS or SASL. A crash closes connections of any age.
	patient := []kgo.Opt{kgo.Dialer(patientDial), kgo.RequestRetries(10_000), kgo.AlwaysRetryEOF()}
	w.protocol = slices.Concat(w.protocol, patient)
	var beats heartbeats
	first := w.join("g", kgo.WithHooks(&beats))
	defer first.stop() // while there is a broker to leave
	w.awaitRecords(first, 0)
	w.commit(first)
	second := w.join("g")
	defer second.stop()
	w.awaitShares([]*member{first, second}, 1, 1)
	before := [2]standing{first.standing(), second.standing()}

	happen(w)
	w.admin = kadm.NewClient(w.Client()) // kadm does not retry on a connection that has died
	if got := w.committed("g"); got != [groupPartitions]int64{5, 5} {
		t.Errorf("offsets = %v", got)
	}
	// A commit succeeds only for a member that the group knows, in its generation.
	w.produce(1)
	brokertest.Eventually(t, "both members have committed the new records", func() bool {
		w.commit(first)
		w.commit(second)
		return w.committed("g") == [groupPartitions]int64{6, 6}
	})
	enough := beats.Load() + 5
	brokertest.Eventually(t, "heartbeats go on", func() bool { return beats.Load() >= enough })
	if after := [2]standing{first.standing(), second.standing()}; after != before {
		t.Errorf("the members went from %+v to %+v", before, after)
	}
}
