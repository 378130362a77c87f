package records

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/bufpool"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/plans"
	"github.com/varvelog/varve/tiering"
)

// This file is the leader's end of a fetch across zones. It authorizes, checks epochs and waits as for any Fetch, but
// answers with plans. It charges no quota: the broker that sends the records to the client does that.

const (
	// maxSentBytes bounds the batches that the plans of one answer hold themselves.
	maxSentBytes = 4 << 20
	// lookaheadTime is how long after an answer the leader goes on saying what comes next.
	lookaheadTime = time.Second
	// wantedWireBytes is about what a partition takes in a request.
	wantedWireBytes = 8
)

// planStream is the leader's end of one consumer's stream.
type planStream struct {
	handlers   *Handlers
	authorizer *auth.Authorizer
	client     *api.Client
	socket     net.Conn
	in         *bufio.Reader
}

// ServePlans answers the requests for plans that another broker makes for one client. It returns when the socket
// closes, or its read deadline passes.
func (h *Handlers) ServePlans(
	ctx context.Context, socket net.Conn, client *api.Client, authorizer *auth.Authorizer,
) error {
	s := &planStream{h, authorizer, client, socket, bufio.NewReaderSize(socket, plans.ReadBufferBytes)}
	for {
		kind, size, err := plans.ReadHeader(s.in)
		switch {
		case err != nil || kind == plans.KindHurry:
		case kind == plans.KindRequest:
			client.SleepUntil(ctx, client.MutedUntil.Load())
			err = s.serve(ctx, size)
		default:
			err = fmt.Errorf("%w: it is of kind %d", plans.ErrMalformed, kind)
		}
		if err != nil {
			return err
		}
	}
}

// serve reads the body of a request and answers it. It returns when the next message begins to arrive.
func (s *planStream) serve(ctx context.Context, size int64) error {
	account := &s.client.Memory
	charge := mempool.RequestBytes + size/wantedWireBytes*mempool.ElementBytes
	_, err := account.Add(ctx, s.handlers.Pools.PlanRequests, charge)
	release := sync.OnceFunc(account.ReleaseOldest)
	defer release()
	if err != nil {
		return err
	}
	body := make([]byte, size)
	account.Reading.Restart()
	_, err = io.ReadFull(s.in, body)
	if account.Reading.Stop(); err != nil {
		return err
	}
	req, err := plans.DecodeRequest(body)
	if err != nil {
		return err
	}

	nextMessage := make(chan struct{})
	go func() {
		defer close(nextMessage)
		_, _ = s.in.Peek(1) // The next read meets any error again.
	}()
	if err = s.answer(ctx, req, nextMessage); err != nil {
		_ = s.socket.Close()
	}
	release()
	<-nextMessage
	return err
}

func (s *planStream) answer(ctx context.Context, req *plans.Request, nextMessage <-chan struct{}) error {
	c := &api.Call{Client: s.client}
	c.AuthorizeTopics(s.authorizer, kmsg.Fetch, api.ReadTopic)
	f := s.handlers.newPlannedFetch(ctx, c, req)
	f.interrupted = nextMessage
	if err := f.await(ctx, c); err != nil {
		return err
	}
	ahead, err := s.sendPlans(ctx, f, req)
	charge, _ := c.Memory.Oldest()
	if err != nil || ahead == nil || !c.Memory.TryResize(charge, s.handlers.Pools.Waiting, f.keptBytes(c)) {
		return err
	}
	return s.lookAhead(ctx, f, ahead)
}

// newPlannedFetch is newFetch for a request for plans.
func (h *Handlers) newPlannedFetch(ctx context.Context, c *api.Call, req *plans.Request) *fetch {
	f := &fetch{
		handlers: h, refusals: map[int]error{}, pools: &h.Pools.PlanRequests,
		wanted: make([]wantedPartition, len(req.Partitions)),
	}
	f.req = &kmsg.FetchRequest{
		MaxWaitMillis: int32(req.MaxWait.Milliseconds()), MinBytes: req.MinBytes, MaxBytes: req.MaxBytes,
	}
	if req.CommittedOnly {
		f.req.IsolationLevel = readCommitted
	}
	find := h.newFinder(c)
	for i, w := range req.Partitions {
		_, partition, err := find.find(ctx, api.TopicRef{ID: w.Topic, ByID: true}, w.Index, w.Epoch)
		if err != nil {
			f.refusals[i] = err
		}
		f.wanted[i] = wantedPartition{partition: partition, offset: w.Offset, index: w.Index, maxBytes: w.MaxBytes}
	}
	return f
}

// sendPlans answers a request whose wait is over. If the plans have pointers, it returns what looks beyond them.
func (s *planStream) sendPlans(ctx context.Context, f *fetch, req *plans.Request) (*tiering.Lookahead, error) {
	f.findAvailable()
	defer f.release()
	f.confirmOutOfRange(ctx)
	answer := plans.Answer{Partitions: make([]plans.Planned, len(f.reads))}
	drafts := make([]*tiering.Draft, len(f.reads))
	if req.BoundsOnly {
		answer.Unread = f.unread(maxFetchBytes)
	} else if err := f.draft(ctx, &s.client.Memory.Owner, req, drafts); err != nil {
		return nil, err
	}
	for i := range f.reads {
		answer.Partitions[i].Bounds = f.reads[i].Bounds
	}
	f.finishDrafts(ctx, drafts, answer.Partitions)
	for i := range f.reads {
		answer.Partitions[i].ErrorCode = readErrorCode(f.reads[i].err)
	}
	message := answer.Encode(req)
	defer bufpool.Put(message)
	for _, d := range drafts {
		if d != nil {
			d.Release()
		}
	}
	return f.newLookahead(drafts, answer.Partitions), s.write(message)
}

// draft begins a plan for each partition that has batches to read, spends the budget on them in the order of the
// request, and reserves memory for the batches that they will hold.
func (f *fetch) draft(
	ctx context.Context, owner *mempool.Owner, req *plans.Request, drafts []*tiering.Draft,
) (err error) {
	for i := range f.reads {
		if r := &f.reads[i]; r.err == nil && r.available > 0 {
			// If the log start has passed the offset meanwhile, it takes the next request to confirm that.
			if drafts[i], r.err = r.partition.Draft(r.at, r.maxBytes, req.Partitions[i].WithBytes); isTransient(r.err) {
				r.err = nil
			}
		}
	}
	tiering.KeepInStep(drafts)
	// The batches are in memory twice: as they were read, and in the message.
	pools, need := f.handlers.Pools.Responses, 2*cutDrafts(drafts, f.budget(), maxSentBytes)
	if need > leanFetchBytes {
		if f.reservation = pools.Large.TryReserve(owner, need); f.reservation == nil {
			need = 2 * cutDrafts(drafts, f.budget(), leanFetchBytes/2)
		}
	}
	if f.reservation == nil && need > mempool.AllowanceBytes {
		f.reservation, err = pools.For(need).Reserve(ctx, owner, need)
	}
	return err
}

// cutDrafts limits the drafts to budget, of which they may hold maxSent themselves. It returns what they will hold.
func cutDrafts(drafts []*tiering.Draft, budget, maxSent int64) (sent int64) {
	first := true
	for _, d := range drafts {
		if d != nil {
			bytes, own := d.Cut(budget, maxSent-sent, first)
			budget, sent, first = budget-bytes, sent+own, first && !d.HasBatches()
		}
	}
	return sent
}

// finishDrafts turns the drafts into plans. Those that must wait for their bytes do not hold up the others for long.
func (f *fetch) finishDrafts(ctx context.Context, drafts []*tiering.Draft, planned []plans.Planned) {
	// The other broker must have its answer before it gives up.
	ctx, cancel := context.WithTimeout(ctx, api.LoadTimeout)
	defer cancel()
	finish := func(ctx context.Context, i int) (hasRecords bool) {
		r := &f.reads[i]
		if planned[i].Plan, r.err = drafts[i].Plan(ctx); isTransient(r.err) {
			r.err = nil
		}
		return len(planned[i].Parts) > 0
	}
	var slow []int
	hasRecords := false
	for i, d := range drafts {
		if d != nil && d.MustLoad() {
			slow = append(slow, i)
		} else if d != nil {
			hasRecords = finish(ctx, i) || hasRecords
		}
	}
	readInParallel(ctx, slow, hasRecords, finish)
}

// newLookahead returns nil unless a plan has a pointer. Otherwise the consumer has no GET to wait for, and asks again
// at once.
func (f *fetch) newLookahead(drafts []*tiering.Draft, planned []plans.Planned) *tiering.Lookahead {
	var bytes int64
	for i := range planned {
		if slices.ContainsFunc(planned[i].Parts, func(p tiering.Part) bool { return p.Object != nil }) {
			bytes += min(planned[i].Available(f.reads[i].at.Offset), max(1, f.reads[i].maxBytes))
		}
	}
	if bytes == 0 {
		return nil
	}
	ahead := tiering.NewLookahead(bytes)
	for i := range f.reads {
		if r := &f.reads[i]; r.err == nil {
			at := r.at
			if drafts[i] != nil {
				at.Offset = drafts[i].Next()
			}
			ahead.Add(r.partition, at)
		}
	}
	return ahead
}

// lookAhead names the objects that the consumer will want next, as they commit, until it asks again.
func (s *planStream) lookAhead(ctx context.Context, f *fetch, ahead *tiering.Lookahead) error {
	moved := f.notifyOfMoves()
	defer moved.Stop()
	timeout := time.NewTimer(lookaheadTime)
	defer timeout.Stop()
	for {
		if demands := ahead.Next(); len(demands) > 0 {
			if err := s.write(plans.EncodeAhead(demands)); err != nil || ahead.Spent() {
				return err
			}
		}
		select {
		case <-moved.Signal:
		case <-f.interrupted:
			return nil
		case <-timeout.C:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *planStream) write(message []byte) error {
	_ = s.socket.SetWriteDeadline(time.Now().Add(api.WriteTimeout))
	return s.client.Memory.Writing.Write(s.socket, net.Buffers{message}, len(message), 0)
}
