package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/gateway"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/segment"
)

// A new broker serves after this long even if it is still loading.
const firstLoadTimeout = 10 * time.Second

// term is the parts that serve one session.
type term struct {
	member       *cluster.Member
	log          *tiering.Log
	catalog      *catalog.Writer
	transactions *transactions.Coordinator
	guard        *binding.Guard
	gateway      *gateway.Server
	census       *censusTaker
	sweepers     []*cluster.Sweeper
	// parts run from the join until the term ends. An error from one ends it.
	parts       []func(context.Context) error
	connections *tasks.Group
}

// serve runs a connection as part of the term, and waits for it.
func (t *term) serve(connection func(context.Context)) { t.connections.Run(connection) }

// runTerm opens a session and serves until it ends. It calls serving once it does.
func (b *Broker) runTerm(ctx, leave context.Context, last *lastSession, serving func()) error {
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leave, cancel)()

	store, err := metadata.OpenMetered(starting, b.config.PostgresURL, b.metrics.Postgres)
	if err != nil {
		return err
	}
	defer store.Close()
	identity, err := store.Identity.Identity(starting)
	if err != nil {
		return err
	}
	guard, err := b.verifyDatabase(starting, store, identity, last)
	if err != nil {
		return err
	}
	if last.fenced {
		b.config.Logger.Warn("this broker was fenced; it has dropped its state and opens a new session")
		last.fenced = false
	}
	if err := b.settleSecurity(starting, store); err != nil {
		return err
	}
	peerAddress, err := b.peerAddress(starting, store)
	if err != nil {
		return err
	}
	session, err := store.OpenSession(starting, metadata.Registration{
		Place: b.place(), Addresses: b.addresses, PeerAddress: peerAddress, Lease: b.config.Lease,
		Settings: b.config.sharedSettings(), RequireDurable: !b.config.TrustPostgresStorage,
		NewestSerial: func(ctx context.Context) (model.BucketSerial, error) { return guard.Look(ctx, b.bucket) },
	})
	if err != nil {
		return err
	}
	defer session.Disconnect()

	first := last.guard == nil || last.guard.Marker != guard.Marker
	if first {
		err = b.askBucket(starting, func(ctx context.Context) error { return guard.Announce(ctx, b.bucket) })
	}
	if err == nil {
		t := b.newTerm(session, identity, guard)
		if !first {
			t.parts = append(t.parts, func(ctx context.Context) error { return b.announceAgain(ctx, guard) })
		}
		err = b.serveTerm(ctx, leave, t, last, serving)
		last.guard, last.progress = guard, session.Progress()
	}
	if !errors.Is(err, model.ErrFenced) {
		endCtx, cancel := context.WithTimeout(ctx, statementTimeout)
		defer cancel()
		// Failing this, others fence the session when its lease has run out.
		_ = session.End(endCtx)
	}
	return err
}

func (b *Broker) place() string {
	// Without a host name, brokers on different machines only wait longer to join.
	host, _ := os.Hostname()
	return fmt.Sprintf("%q %s", host, b.listeners[0].Addr())
}

func (b *Broker) newTerm(session *metadata.Session, identity model.Identity, guard *binding.Guard) *term {
	logger := b.config.Logger
	t := &term{member: cluster.NewMember(session, logger), guard: guard, connections: tasks.NewGroup()}
	t.catalog = catalog.NewWriter(session, b.bucket, guard)
	t.catalog.Scratch = b.folder.Scratch
	t.member.OnFence = b.metrics.Sessions.Fences.Inc
	t.census = &censusTaker{member: t.member, grace: b.config.GCGrace, state: outage.NewReporter(logger, "census"), wanted: wake.NewSignal()}
	// The catalog's writer makes the guard's check.
	checkBinding := func(ctx context.Context) error {
		if err := t.catalog.BeforeDeletes(ctx, b.config.GCGrace); err != nil {
			return err
		}
		return guard.BeforeDeletes(ctx, b.bucket, b.config.GCGrace)
	}
	beforeCheckpoint := func(ctx context.Context) error {
		if err := t.catalog.BeforeCheckpoint(ctx); err != nil {
			return err
		}
		return guard.Publish(ctx, b.bucket)
	}
	keys := segment.NewKeys(session.ID())
	t.log = tiering.New(tiering.Config{
		Settings: b.config.Log, Member: t.member, Bucket: b.bucket, Keys: keys,
		Folder: b.folder, Logger: logger, Metrics: b.metrics, BeforeCheckpoint: beforeCheckpoint,
	})
	groups := coordinator.New(t.member, b.config.Groups, logger)
	t.transactions = transactions.New(t.member, t.log)
	t.gateway = gateway.NewServer(gateway.Config{
		Settings: b.config.Gateway, Security: b.security, Metrics: b.metrics,
		Identity: identity, Member: t.member, Log: t.log, Groups: groups, Transactions: t.transactions, Logger: logger,
	})
	jobs := compaction.New(compaction.Config{
		Session: session, Bucket: b.bucket, Keys: keys, Logger: logger, Scratch: b.folder.Scratch, Busy: t.log.Busy, Metrics: b.metrics.Background,
		CheckBinding: checkBinding, Interval: b.config.CompactionInterval, Grace: b.config.GCGrace, KeyBytes: b.config.CompactionMemory,
	})
	t.sweepers = []*cluster.Sweeper{t.member.SweepPartitions(t.log), t.member.SweepShards(groups)}
	t.parts = []func(context.Context) error{
		t.log.Run,
		func(ctx context.Context) error { t.transactions.Run(ctx); return nil },
		func(ctx context.Context) error { groups.Run(ctx); return nil },
		jobs.Run,
		func(ctx context.Context) error { return b.shareUsage(ctx, t.member) },
		t.census.run,
		t.gateway.EndDeletedUsers,
		func(ctx context.Context) error { return t.catalog.Run(ctx, b.config.Log.CheckpointInterval, logger) },
	}
	return t
}

// serveTerm returns once every goroutine of the term has stopped.
func (b *Broker) serveTerm(alive, leave context.Context, t *term, last *lastSession, serving func()) error {
	ctx, end := context.WithCancel(alive)
	defer end()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return t.member.Run(ctx) })
	g.Go(func() error {
		defer end()
		defer t.connections.Stop()
		defer b.term.Store(nil)
		starting, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(leave, cancel)()
		err := t.member.Join(starting)
		if t.member.NodeID() != 0 {
			// Other brokers now count on this one, so only handOver can end it cleanly.
			last.stopError = errStoppedOutOfTouch
		}
		if err != nil {
			return err
		}
		for _, part := range t.parts {
			g.Go(func() error { return part(ctx) })
		}
		for _, sweeper := range t.sweepers {
			g.Go(func() error { sweeper.Run(ctx); return nil })
		}
		t.awaitFirstLoad(starting)
		if starting.Err() == nil {
			b.term.Store(t)
			b.termBegan.Notify()
			b.config.Logger.Info("serving", "node", t.member.NodeID(), "address", b.Address(), "session", t.member.ID())
			b.warnOfSharedIP(t.member.View())
			serving()
			b.markReady()
		}
		<-starting.Done()
		if ctx.Err() == nil {
			last.stopError = b.handOver(alive, ctx, t)
		}
		return nil
	})
	return g.Wait()
}

// awaitFirstLoad spares the first clients a round of retries.
func (t *term) awaitFirstLoad(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstLoadTimeout)
	defer cancel()
	_ = t.member.AwaitLease(ctx)
	for _, sweeper := range t.sweepers {
		_ = sweeper.AwaitPlaced(ctx)
	}
	_ = t.log.AwaitLoaded(ctx)
}
