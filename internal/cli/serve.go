package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/memory"
	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/broker"
)

func serveCommand() *cli.Command {
	config := broker.Defaults()
	return &cli.Command{
		Name:  "serve",
		Usage: "run a broker on Postgres and a bucket",
		Description: `Start any number of brokers with the same two URLs. SIGTERM hands over and exits.

Examples:
  varve serve --postgres postgres://varve@db/varve --bucket 's3://events/varve?region=eu-west-1'
  varve serve --postgres postgres://varve@db/varve --bucket 'minio://minio:9000/events?tls=false' \
      --listen 0.0.0.0:9092 --advertise kafka.example.com:9092`,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "postgres", Destination: &config.PostgresURL, Usage: "the database, as a postgres:// `URL`"},
			&cli.StringFlag{Name: "bucket", Destination: &config.BucketURL, Usage: "the bucket, as an s3://, minio:// or file:// `URL`"},
			&cli.StringFlag{
				Name: "data-dir", Destination: &config.DataDir, DefaultText: "a temporary folder",
				Usage: "`DIR` for hot segments; nothing in it needs to outlive the broker",
			},
			&cli.BoolFlag{
				Name: "trust-postgres-storage", Destination: &config.TrustPostgresStorage,
				Usage: "run although Postgres has fsync or full_page_writes off, because its storage is safe without them",
			},
		}, brokerFlags(&config)),
		Action: func(c *cli.Context) error {
			if config.PostgresURL == "" || config.BucketURL == "" {
				return errors.New("serve needs --postgres and --bucket; to try Varve with neither, run 'varve dev'")
			}
			if config.DataDir == "" {
				// One for each address: brokers do not collide, and a restart clears its own files.
				config.DataDir = filepath.Join(os.TempDir(), broker.TempFolderName(c.StringSlice("listen")))
			}
			if err := finishConfig(c, &config); err != nil {
				return err
			}
			b, err := broker.New(c.Context, config)
			if err != nil {
				return err
			}
			return b.Run(context.WithoutCancel(c.Context), c.Context)
		},
	}
}

// brokerFlags are those that serve and dev share.
func brokerFlags(config *broker.Config) []cli.Flag {
	size := func(name string, value *int64, usage string) cli.Flag {
		return &cli.GenericFlag{Name: name, Value: (*quantity.Size)(value), Usage: usage}
	}
	return append([]cli.Flag{
		&cli.StringSliceFlag{Name: "listen", Value: cli.NewStringSlice(config.Listen...), Usage: "`HOST:PORT` for Kafka clients, after SSL://, SASL_SSL:// or SASL_PLAINTEXT:// if wanted; may be repeated"},
		&cli.StringSliceFlag{Name: "advertise", DefaultText: "as --listen", Usage: "`HOST:PORT` that clients are told, one for each --listen"},
		&cli.StringFlag{Name: "http", Value: config.HTTP, Destination: &config.HTTP, Usage: "`HOST:PORT` for the console, /metrics, /healthz and /readyz"},
		&cli.StringFlag{
			Name: "peer-listen", Destination: &config.PeerListen, DefaultText: "a free port beside the first --listen",
			Usage: "`HOST:PORT` for requests that other brokers pass on",
		},
		&cli.StringFlag{Name: "peer-advertise", Destination: &config.PeerAdvertise, DefaultText: "as --peer-listen", Usage: "`HOST:PORT` that other brokers are told"},
		&cli.GenericFlag{Name: "checkpoint-interval", Value: (*quantity.Duration)(&config.Log.CheckpointInterval), Usage: "longest `TIME` before records are uploaded as segments"},
		size("journal-inline-rate", &config.Log.InlineRate, "`SIZE` a second that the whole cluster may commit inside Postgres; 0 keeps records out of it"),
		&cli.GenericFlag{Name: "compaction-interval", Value: (*quantity.Duration)(&config.CompactionInterval), Usage: "`TIME` between background sweeps of the bucket"},
		&cli.GenericFlag{Name: "gc-grace", Value: (*quantity.Duration)(&config.GCGrace), Usage: "`TIME` for which an object stays after its last use"},
		&cli.GenericFlag{Name: "lease", Value: (*quantity.Duration)(&config.Lease), Usage: "`TIME` after which a silent broker is replaced"},
		&cli.GenericFlag{Name: "group-initial-delay", Value: (*quantity.Duration)(&config.Groups.InitialDelay), Usage: "`TIME` for which a new classic group waits for more members"},
		size("disk-budget", &config.Log.DiskBytes, "`SIZE` of local disk for hot segments"),
		size("cache-size", &config.Log.CacheBytes, "`SIZE` of memory for blocks read from the bucket"),
		size("compaction-memory", &config.CompactionMemory, "`SIZE` of memory for the keys of one pass of key compaction"),
		size("produce-buffer", &config.Log.BufferBytes, "`SIZE` of memory for records that await their commit"),
		size("producer-memory", &config.Log.ProducerBytes, "`SIZE` of memory for what partitions remember of idempotent producers"),
		&cli.BoolFlag{
			Name: "auto-create-topics", Value: config.Gateway.AutoCreateTopics, Destination: &config.Gateway.AutoCreateTopics,
			Usage: "create a topic when a client first asks for it",
		},
		&cli.IntFlag{
			Name: "default-partitions", Value: config.Gateway.DefaultPartitions, Destination: &config.Gateway.DefaultPartitions,
			Usage: "`COUNT` of partitions for a topic created without one",
		},
		&cli.GenericFlag{
			Name: "default-retention", Value: (*retentionFlag)(&config.Gateway.DefaultRetentionMs),
			Usage: "`TIME` for which a new topic without retention.ms keeps its records",
		},
	}, slices.Concat(logFlags(config), consoleFlags(&config.Console), limitFlags(config), securityFlags(&config.Security))...)
}

// finishConfig adds what flags cannot write by themselves.
func finishConfig(c *cli.Context, config *broker.Config) (err error) {
	if c.Args().Present() {
		// The operand is not repeated: it may be a URL with a password.
		return errors.New(c.Command.Name + " takes only flags; see '" + c.Command.HelpName + " --help'")
	}
	config.Listen, config.Advertise = c.StringSlice("listen"), c.StringSlice("advertise")
	if config.Logger, err = newLogger(c); err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		memory.SetHeapLimit(config.MemoryLimit())
	}
	return errors.Join(finishConsole(c, &config.Console), finishLimits(c, &config.Admission), finishSecurity(c, &config.Security))
}
