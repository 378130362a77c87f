package broker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/compaction"
	"github.com/varvelog/varve/gateway"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/journalbuckets"
	"github.com/varvelog/varve/tiering/segment"
)

// firstLoadTimeout is how long a new session waits for its partitions to load before it takes clients anyway.
const firstLoadTimeout = 10 * time.Second

// session holds the parts of a broker that last as long as one session in Postgres does.
type session struct {
	// lease is the session's row in Postgres.
	lease          *metadata.Session
	stores         metadata.Stores
	member         *cluster.Member
	log            *tiering.Log
	journalBuckets *journalbuckets.Set
	catalog        *catalog.Writer
	transactions   *transactions.Coordinator
	checker        *binding.Checker
	gateway        *gateway.Server
	census         *censusTaker
	balancers      []*cluster.Balancer
	// loops each run in a goroutine, from when the broker has joined until the session ends. An error from one ends it.
	loops []func(context.Context) error
	// connections are the clients, peers and console requests that the session is serving.
	connections *tasks.Group
}

// runSession checks the database, opens a session and serves until that ends. It calls serving once it takes clients.
func (b *Broker) runSession(ctx, shutdown context.Context, last *lastSession, serving func()) error {
	starting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(shutdown, cancel)()

	db, err := metadata.OpenMetered(starting, b.config.PostgresURL, b.metrics.Postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	identity, err := db.Identity.Read(starting)
	if err != nil {
		return err
	}
	checker, err := b.verifyDatabase(starting, db, identity, last)
	if err != nil {
		return err
	}
	if last.fenced {
		b.config.Logger.Warn("this broker was fenced; it has dropped its state and opens a new session")
		last.fenced = false
	}
	if err := b.applyClusterSecurity(starting, db); err != nil {
		return err
	}
	peerAddress, err := b.peerAddress(starting, db)
	if err != nil {
		return err
	}
	lease, err := db.OpenSession(starting, metadata.Registration{
		Place: b.place(), Addresses: b.addresses, PeerAddress: peerAddress, Lease: b.config.Lease,
		Settings: b.config.sharedSettings(), RequireDurable: !b.config.TrustPostgresStorage,
		NewestSerial: checker.NewestSerial,
	})
	if err != nil {
		return err
	}
	defer lease.Disconnect()

	// Before it first serves from a bucket, a broker must be listed there, so that a copy of the database or a restore
	// can find out that it is running. Later sessions do that in the background, to serve while the bucket is down.
	first := last.checker == nil || last.checker.Marker != checker.Marker
	if first {
		err = b.askBucket(starting, checker.Announce)
	}
	if err == nil {
		s := b.newSession(lease, db.Stores, identity, checker)
		if !first {
			s.loops = append(s.loops, func(ctx context.Context) error { return b.announceAgain(ctx, checker) })
		}
		err = b.serveSession(ctx, shutdown, s, last, serving)
		last.checker, last.progress = checker, lease.Progress()
	}
	if !errors.Is(err, model.ErrFenced) {
		endCtx, cancel := context.WithTimeout(ctx, statementTimeout)
		defer cancel()
		if err != nil && !b.wasReady() {
			if own, _ := lease.LeaseOf(endCtx, lease.ID()); own.Fenced {
				return fmt.Errorf("%w: %w", errFencedWhileStarting, err)
			}
		}
		// Failing this, others fence the session when its lease has run out.
		_ = lease.End(endCtx)
	}
	return err
}

// place identifies this broker across restarts, so that a restarted broker can recognize its earlier session.
func (b *Broker) place() string {
	// Without a host name, brokers on different machines only wait longer to join.
	host, _ := os.Hostname()
	return fmt.Sprintf("%q %s", host, b.listeners[0].Addr())
}

// newSession builds the parts of a session, and gives each what it uses. It starts nothing.
func (b *Broker) newSession(
	lease *metadata.Session, stores metadata.Stores, identity model.Identity, checker *binding.Checker,
) *session {
	logger := b.config.Logger
	s := &session{lease: lease, stores: stores, checker: checker, connections: tasks.NewGroup()}
	s.member = cluster.NewMember(lease, stores.Layout, stores.Access, logger)
	s.member.OnFence = b.metrics.Sessions.Fences.Inc
	s.catalog = catalog.NewWriter(catalog.Config{
		Session: lease.ID(), Catalogs: stores.Catalogs, Garbage: stores.Garbage,
		Bucket: b.bucket, Binding: checker, Scratch: b.folder.Scratch,
	})
	s.census = newCensusTaker(s.member, stores.Statistics, b.config.GCGrace, logger)
	// Objects may be deleted only once neither a restore nor an older copy of the database could still need them.
	checkBinding := func(ctx context.Context) error {
		if err := s.catalog.BeforeDeletes(ctx, b.config.GCGrace); err != nil {
			return err
		}
		return checker.BeforeDeletes(ctx, b.config.GCGrace)
	}
	keys := segment.NewKeys(lease.ID())
	s.journalBuckets = journalbuckets.New(journalbuckets.Config{
		Main: b.bucket, Given: b.journalBuckets, Cluster: identity.ClusterID, Store: stores.JournalBuckets,
		Inspect: bucketcheck.Require, Logger: logger, Metrics: b.metrics.JournalBuckets,
	})
	s.log = tiering.New(tiering.Config{
		Settings: b.config.Log, Member: s.member, Bucket: s.journalBuckets.Bucket(), Keys: keys,
		Folder: b.folder, Logger: logger, Metrics: b.metrics, Catalog: s.catalog, Binding: checker,
		Journal: stores.Journal, Checkpoints: stores.Checkpoints, Segments: stores.Segments,
		Garbage: stores.Garbage, Leaders: stores.Leaders,
	})
	groups := coordinator.New(s.member, stores.Groups, stores.Offsets, b.config.Groups, logger)
	s.transactions = transactions.New(s.member, stores.Transactions, s.log)
	admin := cluster.NewAdmin(s.member, stores.Topics, stores.Access)
	s.gateway = gateway.NewServer(gateway.Config{
		Settings:     b.config.Gateway,
		Security:     b.security,
		Identity:     identity,
		Member:       s.member,
		Admin:        admin,
		Log:          s.log,
		Groups:       groups,
		Transactions: s.transactions,
		Logger:       logger,
		Metrics:      b.metrics,

		ConsoleLoginStore: stores.ConsoleLogins,
		RetentionStore:    stores.Retention,
		StatisticsStore:   stores.Statistics,
		TransactionStore:  stores.Transactions,
	})
	jobs := compaction.New(compaction.Config{
		Stores: stores, Bucket: s.journalBuckets.Bucket(), Keys: keys, Logger: logger, Scratch: b.folder.Scratch,
		Busy: s.log.Busy, Metrics: b.metrics.Background, JournalBuckets: s.journalBuckets,
		CheckBinding: checkBinding, Interval: b.config.CompactionInterval, Grace: b.config.GCGrace,
		KeyBytes: b.config.CompactionMemory,
	})
	s.balancers = []*cluster.Balancer{
		cluster.NewPartitionBalancer(s.member, stores.Leaders, s.log),
		cluster.NewShardBalancer(s.member, stores.Leaders, groups),
	}
	s.loops = []func(context.Context) error{
		s.log.Run,
		s.journalBuckets.Run,
		admin.SettleImports,
		s.gateway.CoordinateTransactions,
		func(ctx context.Context) error { groups.Run(ctx); return nil },
		jobs.Run,
		func(ctx context.Context) error { return b.recordUsage(ctx, stores.Statistics, s.member.NodeID()) },
		s.census.run,
		s.gateway.EndDeletedUsers,
		s.gateway.WatchPeers,
		func(ctx context.Context) error { return s.catalog.Run(ctx, b.config.Log.CheckpointInterval, logger) },
	}
	return s
}

// serveSession joins the cluster, runs the session's loops and takes clients. It returns once the session has been
// fenced, has failed or has shut down, and all its goroutines have stopped. alive ends only in a simulated crash.
func (b *Broker) serveSession(alive, shutdown context.Context, s *session, last *lastSession, serving func()) error {
	ctx, end := context.WithCancel(alive)
	defer end()
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.member.Run(ctx) })
	g.Go(func() error {
		defer end()
		defer s.connections.Stop()
		defer b.session.Store(nil)
		starting, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(shutdown, cancel)()
		// The lease is being renewed by now, so a journal bucket that does not answer cannot get the session fenced.
		if !b.wasReady() {
			if err := s.journalBuckets.Start(starting); err != nil {
				return err
			}
		}
		err := s.member.Join(starting)
		if s.member.NodeID() != 0 {
			// Other brokers now count on this one, so only shutDown can end it cleanly.
			last.stopError = errStoppedOutOfTouch
		}
		if err != nil {
			return err
		}
		for _, loop := range s.loops {
			g.Go(func() error { return loop(ctx) })
		}
		for _, balancer := range s.balancers {
			g.Go(func() error { balancer.Run(ctx); return nil })
		}
		s.awaitFirstLoad(starting)
		if starting.Err() == nil {
			b.session.Store(s)
			b.sessionBegan.Notify()
			b.config.Logger.Info("serving", "node", s.member.NodeID(), "address", b.Address(), "session", s.member.ID())
			b.warnOfSharedIP(s.member.View())
			serving()
			b.markReady()
		}
		<-starting.Done()
		if ctx.Err() == nil {
			last.stopError = b.shutDown(alive, ctx, s)
		}
		return nil
	})
	return g.Wait()
}

// awaitFirstLoad waits until the broker has loaded its share of the partitions and group shards, so that its
// first clients need not retry.
func (s *session) awaitFirstLoad(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstLoadTimeout)
	defer cancel()
	_ = s.member.AwaitLease(ctx)
	for _, balancer := range s.balancers {
		_ = balancer.AwaitPlaced(ctx)
	}
	_ = s.log.AwaitLoaded(ctx)
}
