package transactions

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// noticeTimeout is how long a request waits for the leaders that it tells.
const noticeTimeout = time.Second

// notice tells a leader what Postgres has just committed about some of its partitions, which spares the leader a read.
// Nothing depends on its arrival: a leader that has none asks Postgres. docs/format/peer.md specifies the JSON.
type notice struct {
	// Phase is ongoing if the partitions have been added to the transaction, and otherwise they owe its markers.
	Phase      model.Phase `json:"phase"`
	ID         []byte      `json:"transactional_id"`
	ProducerID int64       `json:"producer_id"`
	// Epoch is that of the producer's batches, or of the markers.
	Epoch      int16   `json:"epoch"`
	Serial     int64   `json:"serial"`
	Partitions []int64 `json:"partitions"`
}

// announcedKey and announced say that a partition, which this broker leads, has been added to a transaction.
type (
	announcedKey struct {
		id        string
		producer  model.Producer
		partition int64
	}
	announced struct {
		serial tiering.TransactionSerial
		since  time.Time
	}
)

// tellLeaders gives the leaders of a saved change's partitions their notices, and reports whether all have acted on
// them. For a decision, that means that its markers have committed.
func (c *Coordinator) tellLeaders(ctx context.Context, made *change, s saved) bool {
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	var leaders sync.WaitGroup
	var missed atomic.Bool
	for leader, partitions := range s.Partitions {
		n := notice{
			Phase: made.Phase, ID: []byte(made.ID), ProducerID: made.Expected.ID, Epoch: made.Expected.Epoch,
			Serial: s.Serial, Partitions: partitions,
		}
		if made.Decides {
			n.Epoch = made.MarkerEpoch
		}
		tell := func() bool { return c.peers.tell(ctx, c.member.View().Broker(leader), s.peerClocks, n) }
		if leader == c.member.ID() {
			tell = func() bool { return c.actOn(ctx, n, s.began) }
		}
		leaders.Go(func() {
			if !tell() {
				missed.Store(true)
			}
		})
	}
	leaders.Wait()
	return !missed.Load()
}

// actOn is the leader's part, and reports whether it has done it all. since is a time from before the statement that
// the notice tells of began. A partition that was loaded after that time ignores the notice, as it does a stale poll.
func (c *Coordinator) actOn(ctx context.Context, n notice, since time.Time) bool {
	if time.Since(since) > tiering.MarkerMemory {
		return false
	}
	if n.Phase == model.PhaseOngoing {
		key := announcedKey{id: string(n.ID), producer: model.Producer{ID: n.ProducerID, Epoch: n.Epoch}}
		for _, key.partition = range n.Partitions {
			c.announced.Add(key, announced{serial: n.Serial, since: since})
		}
		return true
	}
	owed := make([]model.OwedMarker, len(n.Partitions))
	for i, partition := range n.Partitions {
		owed[i].Partition, owed[i].ProducerID, owed[i].Serial = partition, n.ProducerID, n.Serial
		owed[i].ProducerEpoch, owed[i].Commits = n.Epoch, n.Phase == model.PhaseCommitted
	}
	return c.log.WriteMarkers(ctx, owed, since) == nil && c.log.AwaitMarkers(ctx, owed)
}

// announcedSerial returns the serial of the transaction to which notices have added all the partitions, if it has no
// marker in any of them yet. Otherwise it returns tiering.Unchecked, and Postgres has to be asked.
func (c *Coordinator) announcedSerial(id string, p model.Producer, partitions []int64) tiering.TransactionSerial {
	serial := tiering.Unchecked
	for i, partition := range partitions {
		a, found := c.announced.Peek(announcedKey{id: id, producer: p, partition: partition})
		in := model.TransactionPartition{Partition: partition, ProducerID: p.ID, Serial: a.serial}
		if !found || i > 0 && a.serial != serial || !c.log.LacksMarker(in, a.since) {
			return tiering.Unchecked
		}
		serial = a.serial
	}
	return serial
}
