//go:build integration

package faults

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/test/system/faults/history"
)

const streamGroup = "readers"

// member is one consumer of the stream's group. It commits after each poll.
type member struct {
	*stream
	name string
	// unanswered counts the commit requests that the client gave up on.
	unanswered atomic.Int64

	mu    sync.Mutex
	holds map[int32]*holding
}

// holding is one member's ownership of a partition, from the assignment until it is revoked or lost.
type holding struct {
	since history.Moment
	// reading is nil until the first record.
	reading *history.Reading
	// uncommitted is the last record read, until it has been committed.
	uncommitted *kgo.Record
}

func (s *stream) consumeInGroup(ctx context.Context, name string) {
	m := &member{stream: s, name: name, holds: map[int32]*holding{}}
	client := s.testCluster.newClient(
		kgo.WithContext(ctx),
		kgo.ConsumerGroup(streamGroup),
		kgo.ConsumeTopics(streamTopic),
		kgo.WithHooks(m),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(500*time.Millisecond),
		kgo.SessionTimeout(10*time.Second),
		kgo.RebalanceTimeout(10*time.Second),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.OnPartitionsAssigned(m.assigned),
		kgo.OnPartitionsRevoked(m.revoked),
		kgo.OnPartitionsLost(m.revoked),
	)
	defer client.CloseAllowingRebalance()
	for wake.Sleep(ctx, 250*time.Millisecond) {
		// A commit that failed is tried again even if no records come.
		pollCtx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		records := s.poll(pollCtx, client, name)
		cancel()
		m.mu.Lock()
		m.note(records)
		m.commit(ctx, client)
		m.mu.Unlock()
		client.AllowRebalance()
	}
}

func (m *member) assigned(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, partition := range partitions[streamTopic] {
		m.holds[partition] = &holding{since: m.history.Now()}
	}
}

func (m *member) revoked(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, partition := range partitions[streamTopic] {
		delete(m.holds, partition)
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (m *member) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if key == kmsg.OffsetCommit.Int16() && e2e.Err() != nil {
		m.unanswered.Add(1)
	}
}

func (m *member) note(records []*kgo.Record) {
	for _, record := range records {
		e, held := m.entryOf(record), m.holds[record.Partition]
		if held == nil {
			m.history.Complain("%s got %v, which it does not hold", m.name, e.Place)
			continue
		}
		if held.reading == nil {
			// The offset at which a member starts shows which committed offset the broker gave it.
			m.history.FoundOffset(e.Place, held.since)
			held.reading = m.history.BeginReading(m.name, e.Place)
		}
		held.reading.Saw(e)
		held.uncommitted = record
	}
}

func (m *member) commit(ctx context.Context, client *kgo.Client) {
	var records []*kgo.Record
	var ends []func(acknowledged, unanswered bool)
	for partition, held := range m.holds {
		if record := held.uncommitted; record != nil {
			records = append(records, record)
			ends = append(ends, m.history.Committing(history.Place{Partition: partition, Offset: record.Offset + 1}))
		}
	}
	if len(records) == 0 {
		return
	}
	before := m.unanswered.Load()
	err := client.CommitRecords(ctx, records...)
	for i, record := range records {
		ends[i](err == nil, m.unanswered.Load() != before)
		if err == nil {
			m.holds[record.Partition].uncommitted = nil
			m.committed.raise(record.Partition, record.Offset+1)
		}
	}
}

func (s *stream) findGroupOffsets(ctx context.Context, admin *kadm.Client) error {
	began := s.history.Now()
	offsets, err := admin.FetchOffsets(ctx, streamGroup)
	if err := errors.Join(err, offsets.Error()); err != nil {
		return err
	}
	for partition := range int32(streamPartitions) {
		found, _ := offsets.Lookup(streamTopic, partition)
		s.history.FoundOffset(history.Place{Partition: partition, Offset: max(found.At, 0)}, began)
	}
	return nil
}
