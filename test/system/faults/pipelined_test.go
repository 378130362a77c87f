//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/test/system/faults/history"
)

const (
	pipelinedPartition = 0
	// burstPause comes between bursts, and so also between a closed connection and the next.
	burstPause = 400 * time.Millisecond
	// burstsPerConnection keeps the producer from staying in its leader's zone for as long as nothing fails.
	burstsPerConnection = 3
	// shortTimeout is how long the pipelined producer waits for its answers while PUTs are slow.
	shortTimeout = 300 * time.Millisecond
	// mediumRecord is more than one broker's share of the inline budget usually allows. Unlike a large record, it does
	// not make a new connection count as busy, so the small record behind it still goes inline and could overtake it.
	mediumRecord = 120 << 10
)

// burstSizes has records that go through the bucket, each between two that may go inline.
var burstSizes = []int{smallRecord, mediumRecord, smallRecord, largeRecord, smallRecord}

// pipelinedProducer writes to one partition of the stream without idempotence, so that nothing but the broker keeps its
// records in order. It sends a burst of requests before it reads any answer, and sends no record twice. It speaks the
// protocol itself, since client libraries would join the burst into one batch.
type pipelinedProducer struct {
	*stream
	// begun counts the bursts, and lastAcknowledged is the number of the last that succeeded.
	begun, lastAcknowledged atomic.Int64

	conn     net.Conn
	clientID string
	// generation is part of the producer's name, and the history wants the records of each name in order. It rises when
	// a connection ends with requests that a broker may not have read yet, since no broker can keep those in order.
	generation int
	serial     int
}

func (p *pipelinedProducer) run(ctx context.Context) {
	for turn := 0; wake.Sleep(ctx, burstPause); turn++ {
		// Each connection comes from the next zone, so one broker may hold an upload while another takes what follows.
		p.clientID = p.testCluster.clientIDIn(turn)
		// The faults make connections fail, and the check for progress notices if they always do.
		if conn, err := p.dialLeader(ctx); err == nil {
			p.conn = conn
			stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
			for bursts := 1; p.burst(ctx) && bursts < burstsPerConnection; bursts++ {
				wake.Sleep(ctx, burstPause)
			}
			stop()
			_ = conn.Close()
		}
	}
}

func (p *pipelinedProducer) dialLeader(ctx context.Context) (net.Conn, error) {
	admin := kadm.NewClient(p.testCluster.newClient(kgo.ClientID(p.clientID)))
	defer admin.Close()
	metadata, err := admin.Metadata(ctx, streamTopic)
	if err != nil {
		return nil, err
	}
	partition, found := metadata.Topics[streamTopic].Partitions[pipelinedPartition]
	for _, b := range metadata.Brokers {
		if found && b.NodeID == partition.Leader {
			return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))))
		}
	}
	return nil, kerr.LeaderNotAvailable
}

// burst sends a record for each of burstSizes, and reports whether all were acknowledged.
func (p *pipelinedProducer) burst(ctx context.Context) bool {
	number, impatient, timeout := p.begun.Add(1), p.testCluster.putsAreSlow.Load(), stepTimeout
	if impatient {
		timeout = shortTimeout
	}
	_ = p.conn.SetDeadline(time.Now().Add(timeout))
	refused := false
	ids, err := p.send(ctx)
	for ; err == nil && len(ids) > 0; ids = ids[1:] {
		var stored bool
		stored, err = p.readAnswer(ids[0])
		refused = refused || !stored
	}
	switch {
	case impatient && errors.Is(err, os.ErrDeadlineExceeded):
		// Only the bucket is slow, so the broker has these requests and sees the connection close. The name stays,
		// because they must not land behind what the producer writes next.
		p.testCluster.abandonedBursts.Add(1)
	case err != nil:
		p.generation++
	case !refused:
		p.lastAcknowledged.Store(number)
		return true
	}
	return false
}

func (p *pipelinedProducer) send(ctx context.Context) (ids []history.ID, err error) {
	for _, size := range burstSizes {
		id := history.ID{Producer: fmt.Sprint("pipelined-", p.generation), Serial: p.serial}
		p.serial++
		r := newRecord(id, pipelinedPartition, size)
		batch, err := record.Build(record.None, record.Anonymous(),
			record.Entry{Key: r.Key, Value: r.Value, Timestamp: time.Now().UnixMilli()})
		if err != nil {
			panic(err) // Only the arguments can be at fault.
		}
		p.history.Sent(id, pipelinedPartition)
		frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(p.clientID)).
			AppendRequest(nil, produceRequest(batch), int32(id.Serial))
		if _, err := p.conn.Write(frame); err != nil {
			return nil, err
		}
		ids = append(ids, id)
		// The next request may find this one waiting for its object to be sealed, in a PUT, or in a commit.
		wake.Sleep(ctx, rand.N(20*time.Millisecond))
	}
	return ids, nil
}

func produceRequest(batch record.Batch) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{
		Version: 9, Acks: -1, TimeoutMillis: int32(stepTimeout.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{
			Topic:      streamTopic,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: pipelinedPartition, Records: batch}},
		}},
	}
}

// readAnswer notes the answer for a record. It returns an error only if none comes.
func (p *pipelinedProducer) readAnswer(id history.ID) (acknowledged bool, err error) {
	resp, err := wire.ReadResponse(p.conn, produceRequest(nil), 1<<20)
	if err != nil {
		return false, err
	}
	answer := resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	switch refusal := kerr.TypedErrorForCode(answer.ErrorCode); {
	case refusal == nil:
		p.acknowledge(id, history.Place{Partition: pipelinedPartition, Offset: answer.BaseOffset})
	case !refusal.Retriable:
		p.history.Complain("%v was refused: %v", id, refusal)
	}
	return answer.ErrorCode == 0, nil
}
