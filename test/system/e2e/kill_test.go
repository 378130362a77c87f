//go:build integration

package e2e

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/test/harness"
)

// A producer and a consumer run while the broker loses its process and its disk again and again. Checkpoints are
// frequent, so that kills land in those too.
func TestKillsLoseNothingAcknowledged(t *testing.T) {
	for route, inlineRate := range map[string]string{"inline": "1GiB", "bucket": "0"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			cluster := harness.StartCluster(t, harness.Options{
				Proxy: true,
				Flags: []string{"--journal-inline-rate", inlineRate, "--lease", "1s", "--checkpoint-interval", "300ms"},
			})
			cluster.Proxy.Delay(10*time.Millisecond, 0)
			broker := cluster.Brokers[0]
			log := newLedger(broker, "ledger", 4, 500)

			stopTraffic := startTraffic(t, broker, log)
			killRepeatedly(t, broker, log, 20)
			stopTraffic()

			broker.Kill()
			broker.Start()
			log.verify(t, broker)

			uploads := cluster.Proxy.Count(harness.Put, "journal-objects/")
			t.Logf("%d records, %d journal uploads, %d packs and indexes", log.acknowledged.Load(), uploads,
				cluster.Proxy.Count(harness.Put, "packs/"))
			if (uploads > 0) != (route == "bucket") {
				t.Errorf("the %s route made %d journal uploads", route, uploads)
			}
		})
	}
}

func killRepeatedly(t *testing.T, broker *harness.Broker, log *ledger, kills int) {
	random := rand.New(rand.NewPCG(1, 2))
	for range kills {
		// The goal is more than the producer buffers, so some of these records were first sent to this broker process.
		goal := log.acknowledged.Load() + 2100 + random.Int64N(2000)
		broker.WaitUntil("to acknowledge more records", func() bool {
			log.checkAcknowledgements(t)
			return log.acknowledged.Load() >= goal
		})
		broker.Kill()
		broker.Start()
	}
}

// startTraffic produces in small bursts and follows the tail. The function that it returns waits until every record has
// been acknowledged and read.
func startTraffic(t *testing.T, broker *harness.Broker, log *ledger) (stop func()) {
	producer, follower := newProducer(broker), log.newReader(broker)
	running, cancel := context.WithCancel(t.Context())
	var traffic errgroup.Group
	traffic.Go(func() error {
		random := rand.New(rand.NewPCG(3, 4))
		for running.Err() == nil {
			for range random.IntN(20) {
				log.send(t.Context(), producer, random.Int32N(int32(len(log.sent))))
			}
			time.Sleep(2 * time.Millisecond)
		}
		return nil
	})
	traffic.Go(func() error {
		for running.Err() == nil {
			if err := follower.poll(running); err != nil && !errors.Is(err, context.Canceled) {
				return err
			}
		}
		return nil
	})
	t.Cleanup(func() { _ = traffic.Wait() })
	return func() {
		cancel()
		// Flushing first also unblocks a send that is waiting for space in the producer's buffer.
		log.flush(t, producer)
		if err := traffic.Wait(); err != nil {
			t.Fatalf("the consumer at the tail: %v", err)
		}
		log.flush(t, producer)
		follower.readToEnd(t)
	}
}
