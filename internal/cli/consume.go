package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/recordio"
)

func consumeCommand() *cli.Command {
	var partitions partitionList
	return clientCommand(&cli.Command{
		Name:      "consume",
		Usage:     "print a topic's records",
		ArgsUsage: "TOPIC",
		Description: withExamples("Reads from the start to the present end, unless told otherwise.",
			"varve consume orders",
			"varve consume orders --offset -10 --follow",
			"varve consume orders --from '2h ago' --json",
			"varve consume orders --group billing --follow"),
		Flags: append([]cli.Flag{
			textVar(new("start"), "from",
				"begin at `PLACE`: start, end, or a time, which leaves out all older records: "+quantity.TimeHelp),
			offsetFlag(),
			short("p", customVar(&partitions, "partition", "read only partition `N`; may be repeated")),
			short("f", switchFlag("follow", "wait for new records until interrupted; --from end implies it")),
			short("n", numberFlag("limit", "none", "stop after `N` records")),
			short("g", textFlag("group",
				"join `GROUP`, resume at its offsets and commit what is printed; --from applies where it has none")),
			switchFlag("uncommitted", "include the records of open and aborted transactions"),
			switchFlag("json", "the same as --format json"),
		}, lineFlags()...),
	}, func(c *cli.Context, cluster *client.Client) error {
		from, err := position(c, "from")
		if err != nil {
			return err
		}
		layout, err := lineOptions(c)
		if err != nil {
			return err
		}
		if c.IsSet("limit") && c.Int64("limit") < 1 {
			return errors.New("--limit must be 1 or more")
		}
		return cluster.Consume(c.Context, client.ConsumeOptions{
			Topic:       c.Args().First(),
			Partitions:  partitions,
			From:        from,
			Group:       c.String("group"),
			Follow:      c.Bool("follow") || from.IsEnd(),
			Limit:       c.Int64("limit"),
			Uncommitted: c.Bool("uncommitted"),
		}, recordio.NewWriter(c.App.Writer, layout))
	})
}

func offsetFlag() cli.Flag {
	return numberFlag("offset", "none", "offset `N` in each partition; -N is N before the end")
}

// position reads the flag of the given name, or else --offset.
func position(c *cli.Context, name string) (client.Position, error) {
	if !c.IsSet("offset") {
		return client.ParsePosition(c.String(name), time.Now())
	}
	if c.IsSet(name) {
		return client.Position{}, fmt.Errorf("--%s and --offset both give a place; keep one", name)
	}
	return client.AtOffset(c.Int64("offset")), nil
}
