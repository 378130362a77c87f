package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/compaction/catalog"
	"github.com/varvelog/varve/gateway"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/internal/crew"
	"github.com/varvelog/varve/internal/outage"
	"github.com/varvelog/varve/internal/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/segment"
	"github.com/varvelog/varve/tiering/tenancy"
)

const (
	bindTimeout = 8 * time.Second
	// A new broker serves after this long even if it is still loading.
	firstLoadTimeout = 10 * time.Second
)

// term is the parts that serve one session.
type term struct {
	member   *cluster.Member
	log      *tiering.Log
	catalog  *catalog.Writer
	gateway  *gateway.Server
	census   *censusTaker
	sweepers []*cluster.Sweeper
	// parts run from the join until the term ends. An error from one ends it.
	parts       []func(context.Context) error
	connections *crew.Crew
}

// serve runs a connection as part of the term, and waits for it.
func (t *term) serve(connection func(context.Context)) {
	done := make(chan struct{})
	if t.connections.Go(func(ctx context.Context) { defer close(done); connection(ctx) }) {
		<-done
	}
}

// runTerm opens a session and serves until it ends. It calls serving once it does.
func (b *Broker) runTerm(ctx, leave context.Context, serving func()) error {
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(leave, cancel)()

	store, err := metadata.OpenMetered(starting, b.config.PostgresURL, b.metrics.Postgres)
	if err != nil {
		return err
	}
	defer store.Close()
	marker, err := b.bindBucket(starting, store)
	if err != nil {
		return err
	}
	if err := b.createAdmin(starting, store); err != nil {
		return err
	}
	identity, err := store.Identity(starting)
	if err != nil {
		return err
	}
	peerAddress, err := b.peerAddress(starting, store)
	if err != nil {
		return err
	}
	session, err := store.OpenSession(starting, metadata.Registration{
		Place: b.place(), Addresses: b.addresses, PeerAddress: peerAddress, Lease: b.config.Lease,
		Settings: b.config.sharedSettings(),
	})
	if err != nil {
		return err
	}
	defer session.Disconnect()

	t := b.newTerm(session, identity, marker)
	err = b.serveTerm(ctx, leave, t, serving)
	if !errors.Is(err, metadata.ErrFenced) {
		endCtx, cancel := context.WithTimeout(ctx, statementTimeout)
		defer cancel()
		// Failing this, others fence the session when its lease has run out.
		_ = session.End(endCtx)
	}
	return err
}

// bindBucket checks the bucket at start-up. Later terms serve through a bucket
// outage, and check before each checkpoint.
func (b *Broker) bindBucket(ctx context.Context, store *metadata.Store) (tenancy.Marker, error) {
	if b.wasReady() {
		identity, err := store.Identity(ctx)
		return tenancy.Marker{ClusterID: identity.ClusterID, Incarnation: identity.Incarnation}, err
	}
	ctx, cancel := context.WithTimeout(ctx, bindTimeout)
	defer cancel()
	marker, err := tenancy.Bind(ctx, store, b.bucket)
	if err != nil && !errors.Is(err, tenancy.ErrMismatch) {
		err = bucket.Explain(b.config.BucketURL, err)
	}
	return marker, err
}

func (b *Broker) place() string {
	// Without a host name, brokers on different machines only wait longer to join.
	host, _ := os.Hostname()
	return fmt.Sprintf("%q %s", host, b.listeners[0].Addr())
}

func (b *Broker) newTerm(session *metadata.Session, identity metadata.Identity, marker tenancy.Marker) *term {
	logger := b.config.Logger
	t := &term{member: cluster.NewMember(session, logger), catalog: catalog.NewWriter(session, b.bucket, marker), connections: crew.New()}
	t.member.OnFence = b.metrics.Sessions.Fences.Inc
	t.census = &censusTaker{member: t.member, grace: b.config.GCGrace, state: outage.NewReporter(logger, "census"), wanted: wake.NewSignal()}
	checkTenancy := func(ctx context.Context) error { return t.catalog.BeforeDeletes(ctx, b.config.GCGrace) }
	keys := segment.NewKeys(session.ID())
	t.log = tiering.New(tiering.Config{
		Settings: b.config.Log, Member: t.member, Bucket: b.bucket, Keys: keys,
		Folder: b.folder, Logger: logger, Metrics: b.metrics, BeforeCheckpoint: t.catalog.BeforeCheckpoint,
	})
	groups := coordinator.New(t.member, b.config.Groups, logger)
	txns := transactions.New(t.member, t.log)
	t.gateway = gateway.NewServer(gateway.Config{
		Settings: b.config.Gateway, Security: b.security, Metrics: b.metrics,
		Identity: identity, Member: t.member, Log: t.log, Groups: groups, Transactions: txns, Logger: logger,
	})
	jobs := compaction.New(compaction.Config{
		Session: session, Bucket: b.bucket, Keys: keys, Logger: logger, Scratch: b.folder.Scratch, Busy: t.log.Busy, Metrics: b.metrics.Background,
		CheckTenancy: checkTenancy, Interval: b.config.CompactionInterval, Grace: b.config.GCGrace, KeyBytes: b.config.CompactionMemory,
	})
	t.sweepers = []*cluster.Sweeper{t.member.SweepPartitions(t.log), t.member.SweepShards(groups)}
	t.parts = []func(context.Context) error{
		t.log.Run,
		func(ctx context.Context) error { txns.Run(ctx); return nil },
		func(ctx context.Context) error { groups.Run(ctx); return nil },
		jobs.Run,
		func(ctx context.Context) error { return b.shareUsage(ctx, t.member) },
		t.census.run,
		func(ctx context.Context) error { return t.catalog.Run(ctx, b.config.Log.CheckpointInterval, logger) },
	}
	return t
}

// serveTerm returns once every goroutine of the term has stopped.
func (b *Broker) serveTerm(ctx, leave context.Context, t *term, serving func()) error {
	ctx, end := context.WithCancel(ctx)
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
		if err := t.member.Join(starting); err != nil {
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
			b.handOver(ctx, t)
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
