// Package transactions is the transaction coordinator. A transaction is a row in Postgres that is changed by
// compare-and-swap, so any broker can coordinate any of them.
//
// Start with coordinator.go, which has the requests. rules.go decides, with pure functions, what each one changes, and
// rows.go saves that, in statements that producers share (batcher.go). The leaders of the partitions are then told
// (notices.go, and peers.go between brokers). background.go writes the markers that no notice has brought, and aborts
// what has timed out.
//
// A transaction of one batch therefore waits for Postgres four times: to add the partition, to commit the batch, to
// store the decision, and to commit the marker.
package transactions

import (
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
)

// MaxTimeout is the longest timeout that a producer may ask for, as in Kafka.
const MaxTimeout = 15 * time.Minute

// MaxIDBytes lets a transactional id and a group id share one index entry.
const MaxIDBytes = 1024

// ErrOutOfTouch means that the broker's lease ran out during a request. The client may have carried on through another
// broker since, so the request changes nothing.
var ErrOutOfTouch = errors.New("the broker has lost touch with Postgres")

// remembered bounds each of the coordinator's two caches. What has left one costs a read of Postgres.
const remembered = 8192

// Coordinator is one session's part in transactions: it serves requests, writes the markers that its partitions owe,
// and aborts what has timed out.
type Coordinator struct {
	member *cluster.Member
	store  metadata.TransactionStore
	log    *tiering.Log
	peers  *peers

	reads      *batcher[string, model.Transaction]
	writes     *batcher[change, saved]
	allocating *semaphore.Weighted
	// lastSaved lets a classic request be saved without a read. Its key is the producer id.
	lastSaved *lru.Cache[int64, lastSaved]
	// announced lets a leader take a transaction's first batch without a read. Notices fill it.
	announced *lru.Cache[announcedKey, announced]
	// owing wakes the loop that polls for this broker's markers, and decided the one that notifies the others.
	owing, decided wake.Signal
}

// New returns a coordinator. Its requests wait until Run runs.
func New(member *cluster.Member, store metadata.TransactionStore, log *tiering.Log) *Coordinator {
	c := &Coordinator{
		member: member, store: store, log: log,
		peers:      &peers{readers: tasks.NewGroup(), streams: map[model.SessionID]*noticeStream{}},
		allocating: semaphore.NewWeighted(1), owing: wake.NewSignal(), decided: wake.NewSignal(),
	}
	c.reads, c.writes = newBatcher(store.ReadEach), newBatcher(c.saveAll)
	// The only error is for a size below 1.
	c.lastSaved, _ = lru.New[int64, lastSaved](remembered)
	c.announced, _ = lru.New[announcedKey, announced](remembered)
	return c
}

// InitProducer fences the id's earlier producers, aborts what they left open, and returns the new producer. claimed is
// the producer that the caller says it was, or model.NoProducer.
func (c *Coordinator) InitProducer(
	ctx context.Context, id string, claimed model.Producer, timeoutMs int32,
) (model.Producer, error) {
	for {
		var again bool
		t, err := c.apply(ctx, id, func(t model.Transaction) (next *change, err error) {
			next, again, err = initProducer(t, claimed, timeoutMs)
			return next, err
		})
		if err != nil {
			return model.NoProducer, err
		}
		if !again {
			return t.Producer, nil
		}
	}
}

// Enrol adds partitions or consumer offsets to the producer's open transaction, unless they are in it already, and
// returns that transaction's serial.
func (c *Coordinator) Enrol(
	ctx context.Context, id string, p model.Producer, e Enrolment,
) (tiering.TransactionSerial, error) {
	if !e.Announces && !e.Offsets {
		if serial := c.announcedSerial(id, p, e.Partitions); serial != tiering.Unchecked {
			return serial, nil
		}
	}
	add := func(t model.Transaction) (*change, error) { return enrol(t, p, e) }
	var t model.Transaction
	var err error
	if e.MustBeAnnounced {
		t, err = c.apply(ctx, id, pinned(p, add))
	} else {
		t, err = c.applyUnread(ctx, id, p, e.Announces, add)
	}
	if err != nil {
		return tiering.Unchecked, err
	}
	return t.Serial, nil
}

// End commits or aborts the transaction, together with its consumer offsets. It succeeds once that is stored, and
// usually returns with the markers written too. With bump, which is transactions v2, the producer must go on with the
// id and epoch that are returned.
func (c *Coordinator) End(ctx context.Context, id string, p model.Producer, commit, bump bool) (model.Producer, error) {
	end := endClassic
	if bump {
		end = endAndBump
	}
	t, err := c.applyUnread(ctx, id, p, !bump, func(t model.Transaction) (*change, error) { return end(t, p, commit) })
	if err != nil {
		return model.NoProducer, err
	}
	if bump {
		// The next transaction may begin at any leader, so this broker cannot know its serial.
		c.lastSaved.Remove(t.Producer.ID)
	}
	return t.Producer, nil
}
