// Package brokertest runs real brokers inside a test's process, on the private Postgres of pgtest and a file bucket.
// The package's TestMain must call pgtest.Main.
package brokertest

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/base/testkit/ports"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

// Timeout is how long tests wait for something that must happen.
const Timeout = must.Timeout

// Option changes a broker's configuration.
type Option func(*broker.Config)

// InZone gives a broker a zone.
func InZone(name string) Option { return func(c *broker.Config) { c.Zone = name } }

// Cluster is a database and a bucket, and the options of its brokers.
type Cluster struct {
	PostgresURL string
	Bucket      *buckettest.Faulty
	t           testing.TB
	options     []Option
}

// NewCluster returns a cluster with no brokers. Its database has Varve's tables already, which saves the migrations.
func NewCluster(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	bucket := buckettest.Wrap(buckettest.New(t))
	return &Cluster{PostgresURL: metadatatest.URL(t), Bucket: bucket, t: t, options: options}
}

// NewEmptyCluster is NewCluster on a database with no tables, as a restore expects it.
func NewEmptyCluster(t testing.TB, options ...Option) *Cluster {
	t.Helper()
	bucket := buckettest.Wrap(buckettest.New(t))
	return &Cluster{PostgresURL: pgtest.URL(t), Bucket: bucket, t: t, options: options}
}

// Broker is a running broker. It crashes when the test ends.
type Broker struct {
	*Cluster
	// Addr is where it listens for clients.
	Addr     string
	HTTPAddr string

	options      []Option
	crash, leave func()
	wait         func() error
}

// Start runs one broker in a cluster of its own.
func Start(t testing.TB, options ...Option) *Broker {
	t.Helper()
	return NewCluster(t, options...).Start()
}

// Start adds a broker and waits until it serves.
func (c *Cluster) Start(options ...Option) *Broker {
	c.t.Helper()
	b, err := c.TryStart(options...)
	if err != nil {
		c.t.Fatalf("start a broker: %v", err)
	}
	return b
}

// TryStart is Start for a broker that may refuse to start. It returns the broker's error.
func (c *Cluster) TryStart(options ...Option) (*Broker, error) {
	config := broker.Defaults()
	config.PostgresURL = c.PostgresURL
	config.Bucket = c.Bucket
	config.DataDir = c.t.TempDir()
	// The port is reserved, so that it is still free for a Restart.
	config.Listen = []string{ports.Reserve(c.t)}
	config.HTTP = "127.0.0.1:0"
	// The lease is long, so that a busy machine does not get a broker fenced. Crash does not wait for it to run out.
	config.Lease = 20 * time.Second
	config.Groups.InitialDelay = 0
	// The tests' shared Postgres does not fsync.
	config.TrustPostgresStorage = true
	config.Logger = slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	for _, option := range slices.Concat(c.options, options) {
		option(&config)
	}
	running, err := broker.New(context.Background(), config)
	if err != nil {
		return nil, err
	}
	alive, crash := context.WithCancel(context.Background())
	staying, leave := context.WithCancel(context.Background())
	ended := make(chan struct{})
	var runErr error
	go func() {
		defer close(ended)
		runErr = running.Run(alive, staying)
	}()
	b := &Broker{
		Cluster: c, Addr: running.ListenAddress(), HTTPAddr: running.HTTPAddress(),
		options: options, crash: crash, leave: leave,
		wait: sync.OnceValue(func() error { <-ended; return runErr }),
	}
	c.t.Cleanup(func() { crash(); leave(); _ = b.wait() })
	select {
	case <-running.Ready():
		return b, nil
	case <-ended:
		return nil, runErr
	case <-time.After(Timeout):
		return nil, context.DeadlineExceeded
	}
}

// Stop shuts the broker down cleanly, as SIGTERM does.
func (b *Broker) Stop() {
	b.t.Helper()
	if err := b.TryStop(); err != nil {
		b.t.Errorf("the broker ended with: %v", err)
	}
}

// TryStop is Stop for a broker that may exit with an error.
func (b *Broker) TryStop() error {
	b.leave()
	return b.wait()
}

// Wait waits for a broker that is expected to end by itself, and returns its error.
func (b *Broker) Wait() error { return b.wait() }

// Kill ends the broker at once, as kill -9 does. Its session lasts until its lease has run out.
func (b *Broker) Kill() {
	b.crash()
	_ = b.wait()
}

// Crash kills the broker and fences its session, so that the test need not wait for the lease to run out.
func (b *Broker) Crash() {
	b.t.Helper()
	b.Kill()
	b.Exec(`UPDATE sessions SET fenced = true WHERE place LIKE '% ' || $1`, b.Addr)
}

// Restart starts a stopped or crashed broker again, at the same address and with an empty disk.
func (b *Broker) Restart() *Broker {
	b.t.Helper()
	sameAddress := func(c *broker.Config) { c.Listen = []string{b.Addr} }
	return b.Start(append(slices.Clip(b.options), sameAddress)...)
}

func (c *Cluster) connect() *pgx.Conn {
	c.t.Helper()
	conn, err := pgx.Connect(context.Background(), c.PostgresURL)
	if err != nil {
		c.t.Fatal(err)
	}
	return conn
}

// Exec runs a statement in the cluster's database.
func (c *Cluster) Exec(sql string, args ...any) {
	c.t.Helper()
	conn := c.connect()
	defer func() { _ = conn.Close(context.Background()) }()
	if _, err := conn.Exec(context.Background(), sql, args...); err != nil {
		c.t.Fatal(err)
	}
}

// Int returns the number that a query of the cluster's database gives.
func (c *Cluster) Int(sql string, args ...any) (n int64) {
	c.t.Helper()
	conn := c.connect()
	defer func() { _ = conn.Close(context.Background()) }()
	if err := conn.QueryRow(context.Background(), sql, args...).Scan(&n); err != nil {
		c.t.Fatal(err)
	}
	return n
}

// Eventually polls until holds reports true, and ends the test after Timeout.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	must.Eventually(t, what, holds)
}
