// Package relay takes produced batches from the broker that has received them to a leader in another zone. A heavy
// batch is in the receiver's journal object by then, so only its header and a pointer cross. A light one goes whole.
//
// Each client connection has a Router (router.go), with a stream (stream.go) to each leader that it has written to. The
// leader's end of a stream is a Server (server.go). The leader answers a message twice: once its batches have their
// offsets, and once they have committed. A connection sends nothing more until it has the first answer. So its batches
// cannot overtake one another, whichever leaders they go to and however often a partition moves.
package relay

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/forward"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
)

const (
	// A batch whose partition is moving, or whose leader cannot be dialled, waits this long for the next leader.
	moveTimeout = api.LoadTimeout
	// movePoll is how long it waits for a newer view of the cluster before it is sent again anyway.
	movePoll = 50 * time.Millisecond
)

var errAnswerLost = api.Errorf(kerr.RequestTimedOut,
	"The partition's leader did not answer, so the batch may or may not have been stored.")

// Destination is where a batch is to go. A Router finds a pointer to one in each journal.Outgoing's Details.
type Destination struct {
	Topic model.TopicID
	Index int32
	// Deadline is when the batch's request times out. It is zero with acks=0.
	Deadline    time.Time
	Transaction Transaction
	// Serial, if set, gives the Transaction's serial for a batch that has waited for an upload.
	Serial func() (int64, error)
	// LogStart is set from the leader's verdict.
	LogStart int64

	// movingSince is when the batch first found no leader to take it.
	movingSince time.Time
}

func destinationOf(o *journal.Outgoing) *Destination { return o.Details.(*Destination) }

// partitionIn returns the batch's partition, or nil if its topic has been deleted.
func (d *Destination) partitionIn(view *cluster.View) *model.Partition {
	if topic := view.TopicByID(d.Topic); topic != nil {
		return &topic.Partitions[d.Index]
	}
	return nil
}

// Router is the journal.Relay of one client connection.
type Router struct {
	peers  *forward.Peers
	local  *Server
	client *api.Client
	// hangUp closes the client's connection.
	hangUp func()
	tasks  *tasks.Group
	// Only Send uses streams, and the journal makes one call at a time.
	streams map[model.SessionID]*stream
	// commits counts the messages whose commits are awaited.
	commits pending
}

// NewRouter returns the router of a connection, whose owner must close it. local serves the partitions that have moved
// to this broker, and hangUp must close the connection.
func NewRouter(peers *forward.Peers, local *Server, c *api.Client, hangUp func()) *Router {
	return &Router{
		peers: peers, local: local, client: c, hangUp: hangUp,
		tasks: tasks.NewGroup(), streams: map[model.SessionID]*stream{},
	}
}

// Reaches reports whether batches can be relayed to a broker, which may be nil. One of the first release takes none.
func Reaches(leader *model.Broker) bool { return leader != nil && leader.Settings != nil }

// Close ends the streams of a connection that has closed. Until ctx ends, it first lets the connection's batches reach
// their leaders, as those with acks=0 must.
func (r *Router) Close(ctx context.Context) {
	r.client.Sender.AwaitDelivered(ctx)
	// Without its last answer, a message keeps its journal objects in the bucket for longer.
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	r.commits.awaitNone(ctx)
	r.tasks.Stop()
}

// Send implements journal.Relay.
func (r *Router) Send(batches []*journal.Outgoing) {
	if !r.tasks.Run(func(ctx context.Context) { r.send(ctx, batches) }) {
		for _, o := range batches {
			r.fail(o, journal.ErrNotLeader, true)
		}
	}
}

// message is the batches that go to one leader together.
type message struct {
	leader   *model.Broker
	outgoing []*journal.Outgoing
	batches  []Batch
}

func (r *Router) send(ctx context.Context, batches []*journal.Outgoing) {
	view := r.peers.Member.View()
	for _, m := range r.messagesFor(view, batches) {
		r.sendTo(ctx, m)
	}
	if i := slices.IndexFunc(batches, (*journal.Outgoing).IsUndecided); i >= 0 {
		r.awaitMove(ctx, view, destinationOf(batches[i]))
	}
}

// messagesFor divides the batches among their leaders, in order. It leaves out those that cannot be sent.
func (r *Router) messagesFor(view *cluster.View, batches []*journal.Outgoing) []*message {
	var messages []*message
	var failed []int64
	leased := r.peers.Member.Leased()
	for _, o := range batches {
		d := destinationOf(o)
		partition := d.partitionIn(view)
		if partition == nil || !leased {
			r.fail(o, journal.ErrNotLeader, true)
			continue
		}
		if slices.Contains(failed, partition.ID) {
			continue // The journal drops it.
		}
		b, err := batchOf(o)
		switch leader := view.Broker(partition.Leader); {
		case err != nil:
			r.fail(o, err, true)
			failed = append(failed, partition.ID)
		case leader == nil:
			r.keepForNextLeader(o)
		case !Reaches(leader):
			r.fail(o, journal.ErrNotLeader, true)
		default:
			i := slices.IndexFunc(messages, func(m *message) bool { return m.leader.Session == leader.Session })
			if i < 0 {
				i, messages = len(messages), append(messages, &message{leader: leader})
			}
			messages[i].outgoing, messages[i].batches = append(messages[i].outgoing, o), append(messages[i].batches, b)
		}
	}
	return messages
}

// batchOf returns what the leader is told of a batch.
func batchOf(o *journal.Outgoing) (b Batch, err error) {
	d := destinationOf(o)
	b = Batch{
		Relayed: o.Relayed, Topic: d.Topic, Index: d.Index, Unanswered: d.Deadline.IsZero(), Transaction: d.Transaction,
	}
	deadline := d.Deadline
	if b.Unanswered {
		// The batch is sent again if the leader has no space for so long, but a stream that hangs is noticed.
		deadline = time.Now().Add(api.WriteTimeout)
	}
	if b.Expires.IsZero() || deadline.Before(b.Expires) {
		b.Expires = deadline
	}
	if o.WaitedForUpload && d.Serial != nil {
		b.Transaction.Serial, err = d.Serial()
	}
	return b, err
}

// sendTo sends a message, and acts on the leader's verdicts.
func (r *Router) sendTo(ctx context.Context, m *message) {
	st, err := r.streamTo(ctx, m.leader)
	if err != nil {
		for _, o := range m.outgoing {
			r.keepForNextLeader(o)
		}
		return
	}
	delivery := journal.BeginDelivery(m.outgoing)
	mustHangUp := slices.ContainsFunc(m.batches, func(b Batch) bool { return b.Unanswered })
	r.commits.add(1)
	verdicts, err := st.exchange(m.batches, r.client, func(charge int64, err error) {
		defer r.commits.add(-1)
		if err == nil {
			delivery.Committed(charge)
			return
		}
		if delivery.Lost(errAnswerLost); mustHangUp {
			r.hangUp()
		}
	})
	for i, o := range m.outgoing {
		switch {
		case errors.Is(err, errUnread):
			r.keepForNextLeader(o)
		case err != nil:
			r.fail(o, errAnswerLost, true)
		default:
			r.follow(verdicts[i], o, delivery)
		}
	}
}

// follow acts on a leader's verdict on a batch.
func (r *Router) follow(v Verdict, o *journal.Outgoing, delivery *journal.Delivery) {
	d := destinationOf(o)
	switch d.LogStart = v.LogStart; {
	case v.Refusal == nil:
		o.Placed(delivery, v.BaseOffset, o.Batch.MaxTimestamp()+v.MaxTimestamp)
	case v.Refusal.Moving:
		r.keepForNextLeader(o)
	case d.Deadline.IsZero() && errors.Is(v.Refusal, kerr.NotEnoughReplicas):
		// The leader is full, and no answer could ask the client to try again.
	default:
		r.fail(o, v.Refusal, v.Refusal.IsRetriable())
	}
}

// keepForNextLeader leaves a batch undecided, so that it is sent again, unless it has waited long enough.
func (r *Router) keepForNextLeader(o *journal.Outgoing) {
	switch d := destinationOf(o); {
	case d.movingSince.IsZero():
		d.movingSince = time.Now()
	case time.Since(d.movingSince) > moveTimeout:
		r.fail(o, journal.ErrNotLeader, true)
	}
}

func (r *Router) fail(o *journal.Outgoing, err error, failsThoseBehind bool) {
	o.Failed(err, failsThoseBehind)
	if destinationOf(o).Deadline.IsZero() {
		r.hangUp() // There is no other way to tell a client that expects no answer.
	}
}

// awaitMove returns once a partition has another leader than in the view that was tried, or else after movePoll.
func (r *Router) awaitMove(ctx context.Context, tried *cluster.View, d *Destination) {
	ctx, cancel := context.WithTimeout(ctx, movePoll)
	defer cancel()
	_, _ = r.peers.Member.Refresh(ctx) // After a failure, the next attempt finds no new leader either.
	for before := d.partitionIn(tried); ctx.Err() == nil; {
		view, changed := r.peers.Member.Watch()
		if now := d.partitionIn(view); now == nil || now.Leadership != before.Leadership {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// streamTo returns the open stream to a leader, or a new one.
func (r *Router) streamTo(ctx context.Context, leader *model.Broker) (*stream, error) {
	for session, st := range r.streams {
		if !st.isOpen() {
			delete(r.streams, session)
		}
	}
	if st := r.streams[leader.Session]; st != nil {
		return st, nil
	}
	socket, err := r.dial(ctx, leader)
	if err != nil {
		return nil, err
	}
	st, err := openStream(socket, r.tasks, func(ctx context.Context, broken <-chan struct{}) {
		r.peers.AwaitFenced(ctx, leader.Session, broken)
	})
	if err == nil {
		r.streams[leader.Session] = st
	}
	return st, err
}

func (r *Router) dial(ctx context.Context, leader *model.Broker) (net.Conn, error) {
	if leader.Session != r.peers.Member.ID() {
		return r.peers.DialFor(ctx, leader, r.client, forward.PurposeProduce)
	}
	near, far := net.Pipe()
	if !r.tasks.Go(func(ctx context.Context) { r.local.Serve(ctx, far) }) {
		return nil, net.ErrClosed
	}
	return near, nil
}
