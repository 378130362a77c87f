//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

const (
	ordersTopic      = "orders"
	ledgerTopic      = "ledger"
	ledgerPartitions = 3

	transferPause = 100 * time.Millisecond
	// ordersPerTeller is enough orders to last for well over an hour.
	ordersPerTeller = 50_000
	// A step that takes longer makes its teller start again, as an application would.
	stepTimeout = 15 * time.Second
)

// transfers is the transactional workload. It runs one teller for each transaction protocol. A teller is a client that
// consumes orders, and for each writes two records and commits its offset, all in one transaction.
type transfers struct {
	testCluster *testCluster
	history     *history.Transfers
	tellers     []*teller

	stopAll context.CancelFunc
	running sync.WaitGroup
}

// teller is one transactional client. Its name is both its transactional id and its group.
type teller struct {
	*transfers
	name string
	// orders is its partition of the orders.
	orders  int32
	classic bool
	// committed and tailed count its orders, as it and the tail consumer know them.
	committed, tailed atomic.Int64
	lastFailure       atomic.Pointer[error]
}

func startTransfers(r *testCluster) workload {
	w := &transfers{testCluster: r, history: history.NewTransfers()}
	w.tellers = []*teller{{transfers: w, name: "classic", classic: true}, {transfers: w, name: "v2", orders: 1}}
	r.nodes[0].CreateTopic(ordersTopic, int32(len(w.tellers)))
	r.nodes[0].CreateTopic(ledgerTopic, ledgerPartitions)
	w.fill(ordersTopic, len(w.tellers), ordersPerTeller)

	var ctx context.Context
	ctx, w.stopAll = context.WithCancel(context.Background())
	r.t.Cleanup(w.stop)
	for _, t := range w.tellers {
		t.lastFailure.Store(new(error))
		w.running.Go(func() {
			for wake.Sleep(ctx, transferPause) {
				t.lastFailure.Store(new(t.work(ctx)))
			}
		})
	}
	w.running.Go(func() { w.read(ctx, w.noteTailed) })
	w.running.Go(func() {
		// New readers find the aborts in Postgres, and the records in the bucket.
		for wake.Sleep(ctx, time.Second) {
			replay, cancel := context.WithTimeout(ctx, time.Second)
			w.read(replay, func(history.Leg) {})
			cancel()
		}
	})
	return w
}

// fill writes empty records, outside any transaction, to each partition.
func (w *transfers) fill(topic string, partitions, each int) {
	client := w.testCluster.newClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	records := make([]*kgo.Record, partitions*each)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: int32(i % partitions)}
	}
	if err := client.ProduceSync(harness.Context(w.testCluster.t), records...).FirstErr(); err != nil {
		w.testCluster.t.Fatalf("write to %s: %v", topic, err)
	}
}

func (w *transfers) stop() {
	w.stopAll()
	w.running.Wait()
}

func (t *teller) newClient(ctx context.Context) *kgo.Client {
	versions := kversion.V3_6_0()
	if !t.classic {
		versions = kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 5) // The last that names topics.
	}
	return t.testCluster.newClient(kgo.WithContext(ctx), kgo.MaxVersions(versions), kgo.TransactionalID(t.name),
		kgo.TransactionTimeout(5*time.Second), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
}

// resume fences the teller's earlier client, and returns its next order.
func (t *teller) resume(ctx context.Context, client *kgo.Client) (int64, error) {
	if _, _, err := client.ProducerID(ctx); err != nil {
		return 0, err
	}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = t.name, true
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: ordersTopic, Partitions: []int32{t.orders}}}
	resp, err := req.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, fmt.Errorf("the offsets came as %+v", resp)
	}
	found := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(found.ErrorCode); err != nil {
		return 0, err
	}
	t.history.Resumed(t.name, max(found.Offset, 0))
	return max(found.Offset, 0), nil
}

// work runs one of the teller's clients, until any error ends it.
func (t *teller) work(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(stepTimeout, cancel)
	defer watchdog.Stop()
	client := t.newClient(ctx)
	// Records in flight fail only when the client is closed, not when the context ends.
	closeClient := sync.OnceFunc(client.Close)
	defer closeClient()
	defer context.AfterFunc(ctx, closeClient)()
	next, err := t.resume(ctx, client)
	if err != nil {
		return err
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{ordersTopic: {t.orders: kgo.NewOffset().At(next)}})
	for {
		fetches := client.PollRecords(ctx, 1)
		if err := errors.Join(fetches.Err(), ctx.Err()); err != nil {
			return err
		}
		for _, order := range fetches.Records() {
			for committed := false; !committed; wake.Sleep(ctx, transferPause) {
				watchdog.Reset(stepTimeout)
				if committed, err = t.transfer(ctx, client, order.Offset); err != nil {
					return err
				}
			}
		}
	}
}

var errAbandoned = errors.New("the teller has left its transaction open on purpose")

func (t *teller) transfer(ctx context.Context, client *kgo.Client, order int64) (committed bool, err error) {
	if err := client.BeginTransaction(); err != nil {
		return false, err
	}
	transfer := t.history.Begin(t.name, order)
	legs := make([]*kgo.Record, history.LegsPerTransfer)
	for side := range legs {
		legs[side] = &kgo.Record{
			Topic: ledgerTopic, Partition: int32((transfer.Serial + side) % ledgerPartitions),
			Value: fmt.Appendln(nil, t.name, transfer.Serial, order, side),
		}
	}
	if err := client.ProduceSync(ctx, legs...).FirstErr(); err != nil {
		return false, err
	}
	if err := t.sendOffset(ctx, client, order+1); err != nil {
		return false, err
	}
	switch chance := rand.IntN(100); {
	case chance < 3:
		return false, errAbandoned
	case chance < 25:
		return false, client.EndTransaction(ctx, kgo.TryAbort)
	}
	t.history.Committing(transfer)
	if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return false, err
	}
	t.history.Committed(transfer)
	t.committed.Store(order + 1)
	return true, nil
}

func (t *teller) sendOffset(ctx context.Context, client *kgo.Client, offset int64) error {
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		return err
	}
	if t.classic {
		announce := kmsg.AddOffsetsToTxnRequest{
			TransactionalID: t.name,
			ProducerID:      id,
			ProducerEpoch:   epoch,
			Group:           t.name,
		}
		resp, err := announce.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
	}
	commit := kmsg.TxnOffsetCommitRequest{
		TransactionalID: t.name, ProducerID: id, ProducerEpoch: epoch, Group: t.name, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: ordersTopic,
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
				{Partition: t.orders, Offset: offset, LeaderEpoch: -1},
			},
		}},
	}
	resp, err := commit.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// read passes the ledger's committed records to visit. It ends when ctx does, or when each partition has shown the
// empty record that marks its end, and reports whether those were all seen.
func (w *transfers) read(ctx context.Context, visit func(history.Leg)) bool {
	client := w.testCluster.newClient(kgo.ConsumeTopics(ledgerTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(300*time.Millisecond))
	defer client.Close()
	open := ledgerPartitions
	for open > 0 && ctx.Err() == nil {
		for _, record := range client.PollFetches(ctx).Records() {
			if len(record.Value) == 0 {
				open--
				continue
			}
			// A garbled record names no transfer, and is reported as one that did not commit.
			var leg history.Leg
			_, _ = fmt.Sscan(string(record.Value), &leg.Producer, &leg.Serial, &leg.Order, &leg.Side)
			w.history.Saw(leg)
			visit(leg)
		}
	}
	return open == 0
}

func (w *transfers) noteTailed(leg history.Leg) {
	for _, t := range w.tellers {
		if t.name == leg.Producer {
			t.tailed.Store(max(t.tailed.Load(), leg.Order+1))
		}
	}
}

func (w *transfers) mark() func() error {
	before := make([]int64, len(w.tellers))
	for i, t := range w.tellers {
		before[i] = t.committed.Load()
	}
	return func() error {
		for i, t := range w.tellers {
			if committed, tailed := t.committed.Load(), t.tailed.Load(); min(committed, tailed) <= before[i] {
				return fmt.Errorf(
					"teller %s was at order %d, has committed %d, and %d were read; it last failed with: %w",
					t.name,
					before[i],
					committed,
					tailed,
					*t.lastFailure.Load(),
				)
			}
		}
		return nil
	}
}

func (w *transfers) finish() {
	test := w.testCluster.t
	w.stop()
	offsets := map[string]int64{}
	for _, t := range w.tellers {
		w.testCluster.await("the offset of teller "+t.name, func() bool {
			ctx := harness.Context(test)
			client := t.newClient(ctx)
			defer client.Close()
			var err error
			offsets[t.name], err = t.resume(ctx, client)
			return err == nil
		})
	}
	w.fill(ledgerTopic, ledgerPartitions, 1)
	var log []history.Leg
	if !w.read(harness.Context(test), func(leg history.Leg) { log = append(log, leg) }) {
		test.Fatal("the ledger's last stable offset does not reach its end")
	}
	w.history.Finish(log, offsets)
	test.Log(w.history)
}

func (w *transfers) violations() []history.Violation { return w.history.Check() }
