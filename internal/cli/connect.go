package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/client"
)

// operands says how many a command takes.
type operands struct{ least, most int }

var (
	noOperands   = operands{0, 0}
	oneOperand   = operands{1, 1}
	someOperands = operands{1, 1 << 30}
)

// clientCommand completes a command that talks to a cluster: it adds the connection flags,
// checks the number of operands, and connects.
func clientCommand(command *cli.Command, takes operands, action func(*cli.Context, *client.Client) error) *cli.Command {
	timeout := quantity.Duration(30 * time.Second)
	command.Flags = append(command.Flags,
		&cli.StringFlag{Name: "brokers", Aliases: []string{"b"}, Value: "localhost:9092", Usage: "`HOST:PORT` of any broker; separate several with commas"},
		&cli.GenericFlag{Name: "timeout", Value: &timeout, Usage: "give up on a step after this `DURATION` of retries"},
	)
	command.Flags = append(command.Flags, loginFlags()...)
	command.Action = func(c *cli.Context) error {
		usage := strings.TrimSpace(c.Command.HelpName + " " + command.ArgsUsage)
		if c.NArg() < takes.least {
			return fmt.Errorf("a name is missing; write '%s'", usage)
		} else if c.NArg() > takes.most {
			return fmt.Errorf("unexpected %q; write '%s'", c.Args().Get(takes.most), usage)
		}
		brokers, security, err := connection(c)
		if err != nil {
			return err
		}
		cluster, err := client.Connect(c.Context, client.Config{
			Brokers:  brokers,
			Security: security,
			Timeout:  time.Duration(timeout),
			Notify:   func(message string) { say(c, "%s", message) },
		})
		if err != nil {
			return err
		}
		defer cluster.Close()
		return action(c, cluster)
	}
	return command
}

// repeated is a flag that may be given many times. The library's own would split a value
// such as cleanup.policy=compact,delete at the comma.
type repeated []string

func (r *repeated) Set(text string) error { *r = append(*r, text); return nil }
func (r *repeated) String() string        { return strings.Join(*r, " ") }

// partitionList is a flag of partition numbers, repeated or separated by commas.
type partitionList []int

func (l *partitionList) Set(text string) error {
	for field := range strings.SplitSeq(text, ",") {
		partition, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			return fmt.Errorf("%q is not a partition number", field)
		}
		if !slices.Contains(*l, partition) {
			*l = append(*l, partition)
		}
	}
	return nil
}

func (l *partitionList) String() string { return joinNumbers(*l) }

func optionalInt(c *cli.Context, name string) *int {
	if !c.IsSet(name) {
		return nil
	}
	return new(c.Int(name))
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

func offsetFlag() cli.Flag {
	return &cli.Int64Flag{Name: "offset", Base: 10, DefaultText: "none", Usage: "offset `N` in each partition; -N is N before the end"}
}
