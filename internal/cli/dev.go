package cli

import (
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
)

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
	usual := config.Listen[0]
	return &cli.Command{
		Name:  "dev",
		Usage: "run a broker that needs nothing else, for development",
		Description: `Starts a private Postgres and keeps the bucket in a folder. The data stays between runs.

Examples:
  varve dev
  varve dev --data-dir /tmp/scratch --listen 127.0.0.1:19092`,
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "data-dir", Value: ".varve", Destination: &config.DataDir, Usage: "`DIR` for the database, the bucket and hot segments"},
		}, brokerFlags(&config)),
		Action: func(c *cli.Context) error {
			if err := finishConfig(c, &config); err != nil {
				return err
			}
			return broker.RunDev(c.Context, config, func(b *broker.Broker) {
				where := ""
				if b.Address() != usual {
					where = " --brokers " + b.Address()
				}
				_, _ = fmt.Fprintf(c.App.Writer, devBanner, b.Address(), config.DataDir, where, consoleLine(b))
			})
		},
	}
}
