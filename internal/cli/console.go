package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/console"
)

func consoleFlags(flags *broker.Console) []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "console", Value: flags.On, Destination: &flags.On, Usage: "serve the web console on --http; --console=false turns it off"},
		&cli.StringSliceFlag{
			Name:  "console-host",
			Usage: "host `NAME` that the console answers to, besides localhost, IP addresses and those of --advertise; may be repeated",
		},
		&cli.BoolFlag{
			Name: "console-open-records", Destination: &flags.OpenRecords,
			Usage: "show records in the console with no login even if --http is beyond loopback",
		},
	}
}

func finishConsole(c *cli.Context, flags *broker.Console) error {
	for _, text := range c.StringSlice("console-host") {
		host, err := console.ParseHost(text)
		if err != nil {
			return fmt.Errorf("--console-host %w", err)
		}
		flags.Hosts = append(flags.Hosts, host)
	}
	return nil
}

// consoleLine is the line of dev's banner that points to the console.
func consoleLine(b *broker.Broker) string {
	if b.ConsoleURL() == "" {
		return ""
	}
	return "Its console is at " + b.ConsoleURL() + "\n"
}
