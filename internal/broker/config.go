package broker

import (
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/gateway"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering"
	"github.com/varvelog/varve/tiering/bucket"
)

// Config holds the values of a broker's flags.
type Config struct {
	PostgresURL, BucketURL string
	DataDir                string
	// Advertise is empty, or has an address for each of Listen.
	Listen, Advertise         []string
	PeerListen, PeerAdvertise string
	// Zone is empty, or names the zone that the broker runs in. If it is empty, Node may give one.
	Zone      string
	Node      Node
	HTTP      string
	Profiling bool
	// TrustPostgresStorage lets the broker run on a Postgres with fsync or full_page_writes off.
	TrustPostgresStorage bool

	Lease              time.Duration
	CompactionInterval time.Duration
	CompactionMemory   int64
	GCGrace            time.Duration
	Log                tiering.Settings
	Gateway            gateway.Settings
	Groups             coordinator.Config
	Security           Security
	Admission          Admission
	Console            Console

	Logger *slog.Logger
	// Bucket, if set, is used in place of BucketURL.
	Bucket bucket.Bucket
}

// Defaults returns the defaults of the flags.
func Defaults() Config {
	budgets := memory.DefaultBudgets()
	return Config{
		Listen:             []string{"127.0.0.1:9092"},
		HTTP:               "127.0.0.1:9180",
		Lease:              3 * time.Second,
		CompactionInterval: 30 * time.Second,
		CompactionMemory:   budgets.CompactionKeys,
		GCGrace:            time.Hour,
		Log: tiering.Settings{
			CheckpointInterval: time.Minute,
			InlineRate:         16 << 20,
			DiskBytes:          4 << 30,
			CacheBytes:         budgets.Cache,
			BufferBytes:        budgets.ProduceBuffer,
			ProducerBytes:      budgets.Producers,
		},
		Gateway: gateway.Settings{
			AutoCreateTopics: true, DefaultPartitions: 1, DefaultRetentionMs: topicconfig.Forever,
			LoginTimeout: 30 * time.Second, FrameTimeout: time.Minute, IdleTimeout: 10 * time.Minute,
			ZoneCheckInterval: 15 * time.Second,
		},
		Admission: Admission{MaxConnections: 10_000, MaxPerAddress: 5_000},
		Groups:    coordinator.DefaultConfig(),
		Console:   Console{On: true},
	}
}

// MemoryLimit returns the heap size that the budgets should fit in.
func (c Config) MemoryLimit() int64 {
	budgets := memory.Budgets{Cache: c.Log.CacheBytes, ProduceBuffer: c.Log.BufferBytes, Producers: c.Log.ProducerBytes}
	return budgets.HeapLimit()
}

// problems collects what is wrong with the flags, so that an operator is told all of it at once.
type problems []error

func (p *problems) check(holds bool, format string, args ...any) {
	if !holds {
		*p = append(*p, fmt.Errorf(format, args...))
	}
}

func (c Config) validate() error {
	var found problems
	check := found.check
	check(c.Lease >= 100*time.Millisecond, "--lease must be at least 100ms")
	check(c.Log.CheckpointInterval >= 10*time.Millisecond, "--checkpoint-interval must be at least 10ms")
	check(c.CompactionInterval >= 10*time.Millisecond, "--compaction-interval must be at least 10ms")
	check(c.CompactionMemory >= 1<<20, "--compaction-memory must be at least 1MiB")
	check(c.GCGrace >= 0, "--gc-grace cannot be negative")
	check(c.Log.InlineRate >= 0 && c.Log.InlineRate <= 1<<30, "--journal-inline-rate must be from 0 to 1GiB")
	check(c.Log.DiskBytes >= 1<<20, "--disk-budget must be at least 1MiB")
	check(c.Log.CacheBytes >= 1<<20, "--cache-size must be at least 1MiB")
	check(c.Log.BufferBytes >= 1<<20 && c.Log.BufferBytes <= 4<<30, "--produce-buffer must be from 1MiB to 4GiB")
	check(c.Log.ProducerBytes >= 1<<20, "--producer-memory must be at least 1MiB")
	check(c.Gateway.DefaultPartitions >= 1 && c.Gateway.DefaultPartitions <= 10_000,
		"--default-partitions must be from 1 to 10000")
	check(c.Gateway.DefaultRetentionMs >= 1 || c.Gateway.DefaultRetentionMs == topicconfig.Forever,
		"--default-retention must be forever, or at least 1ms")
	check(c.Groups.InitialDelay >= 0, "--group-initial-delay cannot be negative")
	check(min(c.Admission.MaxConnections, c.Admission.MaxPerAddress) >= 1,
		"--max-connections and --max-connections-per-address must be at least 1")
	check(min(c.Gateway.LoginTimeout, c.Gateway.FrameTimeout, c.Gateway.IdleTimeout) >= 100*time.Millisecond,
		"--login-timeout, --frame-timeout and --idle-timeout must be at least 100ms")
	check(c.Zone == "" || model.ValidZone(c.Zone), "--zone %q must be at most %d letters, digits, '-', '_' and '.', "+
		"with a letter or a digit at each end", c.Zone, model.MaxZoneLength)
	check(c.Node == Node{} || strings.HasPrefix(c.Node.URL, "https://") && c.Node.Credentials != "",
		"--zone-from-node must be an https:// URL, and goes with --kubernetes-credentials")
	check(len(c.Listen) > 0, "--listen needs an address")
	check(len(c.Advertise) == 0 || len(c.Advertise) == len(c.Listen),
		"--listen and --advertise go in pairs, and there are %d of the one and %d of the other",
		len(c.Listen), len(c.Advertise))
	return errors.Join(append(found, c.Security.validate(c.Listen))...)
}

// TempFolderName returns a folder name that is the same each time that this user runs a broker on these addresses.
func TempFolderName(listen []string) string {
	return fmt.Sprintf("varve-%d-%08x", os.Getuid(), crc32.ChecksumIEEE([]byte(strings.Join(listen, ","))))
}

// sharedSettings returns the flags that this broker's session shows to the other brokers.
func (c Config) sharedSettings() *model.BrokerSettings {
	settings := &model.BrokerSettings{
		PeerTLS: c.Security.PeerTLS, InlineRate: c.Log.InlineRate, Lease: c.Lease, GCGrace: c.GCGrace, Zone: c.Zone,
	}
	for _, flag := range c.Listen {
		protocol, _ := splitProtocol(flag)
		settings.Protocols = append(settings.Protocols, protocol)
	}
	return settings
}
