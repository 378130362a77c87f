package harness

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/pgtest"
)

// Options describes a cluster. The zero value is one broker with default flags, on a minio:// bucket.
type Options struct {
	Brokers          int
	Flags            []string // for every broker
	Zones            []string // given to the brokers in turn, later ones too
	Driver           Driver
	Proxy            bool // reach the bucket through a BucketProxy
	OneAddress       bool // advertise HAProxy, in front of the brokers that StartCluster starts
	PostgresSettings map[string]string
}

// Cluster is brokers with a Postgres and a MinIO of their own.
type Cluster struct {
	Brokers  []*Broker
	Postgres *pgtest.Server
	MinIO    *MinIO
	Proxy    *BucketProxy // nil unless Options asked for one
	Balancer *Balancer    // nil unless Options asked for one address

	// NewBroker passes these URLs to each new broker, so a test may change them to put a proxy of its own in between.
	PostgresURL string
	BucketURL   string

	t        testing.TB
	flags    []string
	zones    []string
	queryURL string
}

// StartCluster starts the services, then all brokers at once, and waits until they are ready.
func StartCluster(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := StartServices(t, options)
	for range max(options.Brokers, 1) {
		c.NewBroker().Launch()
	}
	for _, broker := range c.Brokers {
		broker.WaitReady()
	}
	if c.Balancer != nil {
		c.Balancer.Start(c.Brokers...)
	}
	return c
}

// StartServices starts a cluster that has no broker yet, on an empty database and bucket.
func StartServices(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{
		t:        t,
		flags:    options.Flags,
		zones:    options.Zones,
		Postgres: pgtest.StartServer(t, options.PostgresSettings),
		MinIO:    StartMinIO(t),
	}
	c.PostgresURL = c.Postgres.URL(t)
	c.queryURL = c.PostgresURL
	if options.OneAddress {
		c.Balancer = NewBalancer(t)
		c.flags = append([]string{"--advertise", c.Balancer.Addr}, c.flags...)
	}
	store := c.MinIO.Addr
	if options.Proxy {
		c.Proxy = StartBucketProxy(t, store)
		store = c.Proxy.Addr
	}
	c.BucketURL = cmp.Or(options.Driver, DriverMinIO).URL(store, BucketName)
	return c
}

// NewBroker adds a broker and does not start it. Its flags follow the cluster's, and so override them.
func (c *Cluster) NewBroker(flags ...string) *Broker {
	c.t.Helper()
	services := []string{"--postgres", c.PostgresURL, "--bucket", c.BucketURL}
	var zone string
	if len(c.zones) > 0 {
		zone = c.zones[len(c.Brokers)%len(c.zones)]
		services = append(services, "--zone", zone)
	}
	broker := NewBroker(c.t, "serve", slices.Concat(services, c.flags, flags)...)
	broker.Zone = zone
	c.Brokers = append(c.Brokers, broker)
	return broker
}

// AddBroker adds a broker, starts it and waits until it is ready.
func (c *Cluster) AddBroker(flags ...string) *Broker {
	c.t.Helper()
	broker := c.NewBroker(flags...)
	broker.Start()
	return broker
}

// Seeds returns the balancer's address, or else the Kafka address of every broker, running or not.
func (c *Cluster) Seeds() []string {
	if c.Balancer != nil {
		return []string{c.Balancer.Addr}
	}
	var addrs []string
	for _, broker := range c.Brokers {
		addrs = append(addrs, broker.Addr)
	}
	return addrs
}

// Bootstrap returns Seeds as a value for bootstrap.servers.
func (c *Cluster) Bootstrap() string { return strings.Join(c.Seeds(), ",") }

// QueryInt runs a statement that gives one integer on the cluster's database.
func (c *Cluster) QueryInt(sql string, args ...any) int64 {
	c.t.Helper()
	ctx := c.t.Context()
	conn, err := pgx.Connect(ctx, c.queryURL)
	if err != nil {
		c.t.Fatal(err)
	}
	defer func() { _ = conn.Close(ctx) }()
	var result int64
	if err := conn.QueryRow(ctx, sql, args...).Scan(&result); err != nil {
		c.t.Fatalf("%s: %v", sql, err)
	}
	return result
}
