package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
)

func serveCommand() *cli.Command {
	config := broker.Defaults()
	return &cli.Command{
		Name:  "serve",
		Usage: "run a broker on Postgres and a bucket",
		Description: withExamples("Start any number of brokers with the same two URLs. SIGTERM hands over and exits.",
			"varve serve --postgres postgres://varve@db/varve --bucket 's3://events/varve?region=eu-west-1'",
			"varve serve --postgres postgres://varve@db/varve --bucket 'minio://minio:9000/events?tls=false' \\",
			"    --listen 0.0.0.0:9092 --advertise kafka.example.com:9092"),
		Flags: append([]cli.Flag{
			textVar(&config.PostgresURL, "postgres", "the database, as a postgres:// `URL`"),
			textVar(&config.BucketURL, "bucket", "the bucket, as an s3://, minio:// or file:// `URL`"),
			byDefault("a temporary folder", textVar(&config.DataDir, "data-dir",
				"`DIR` for hot segments; nothing in it needs to outlive the broker")),
			switchVar(&config.TrustPostgresStorage, "trust-postgres-storage",
				"run although Postgres has fsync or full_page_writes off, because its storage is safe without them"),
		}, brokerFlags(&config)...),
		Action: func(c *cli.Context) error {
			if config.PostgresURL == "" || config.BucketURL == "" {
				return errors.New("serve needs --postgres and --bucket; to try Varve with neither, run 'varve dev'")
			}
			if config.DataDir == "" {
				// Each address has its own folder, so brokers do not collide and a restart clears its own files.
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

const devBanner = `
Varve is ready at %[1]s, and keeps its data in %[2]s.
%[4]sTry it from another terminal:

  echo hello | varve produce greetings --create%[3]s
  varve consume greetings%[3]s

In a clone, write "go run ./cmd/varve" for "varve". Any Kafka client works too. Ctrl-C stops.
`

func devCommand() *cli.Command {
	config := broker.Defaults()
	config.Groups.InitialDelay = 0
	config.DataDir = ".varve"
	usualAddress := config.Listen[0]
	return &cli.Command{
		Name:  "dev",
		Usage: "run a broker that needs nothing else, for development",
		Description: withExamples(
			"Starts a private Postgres and keeps the bucket in a folder. The data stays between runs.",
			"varve dev",
			"varve dev --data-dir /tmp/scratch --listen 127.0.0.1:19092"),
		Flags: append([]cli.Flag{
			textVar(&config.DataDir, "data-dir", "`DIR` for the database, the bucket and hot segments"),
		}, brokerFlags(&config)...),
		Action: func(c *cli.Context) error {
			if err := finishConfig(c, &config); err != nil {
				return err
			}
			return broker.RunDev(c.Context, config, func(b *broker.Broker) {
				var brokersFlag, consoleLine string
				if b.Address() != usualAddress {
					brokersFlag = " --brokers " + b.Address()
				}
				if b.ConsoleURL() != "" {
					consoleLine = "Its console is at " + b.ConsoleURL() + "\n"
				}
				_, _ = fmt.Fprintf(c.App.Writer, devBanner, b.Address(), config.DataDir, brokersFlag, consoleLine)
			})
		},
	}
}
