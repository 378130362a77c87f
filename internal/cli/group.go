package cli

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/internal/client"
)

func groupCommand() *cli.Command {
	return &cli.Command{
		Name:    "group",
		Aliases: []string{"groups"},
		Usage:   "list, describe, delete and reset consumer groups",
		Subcommands: []*cli.Command{
			groupListCommand(), groupDescribeCommand(), groupDeleteCommand(), groupResetCommand(),
		},
	}
}

func groupListCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "list",
		Aliases:     []string{"ls"},
		Usage:       "list the groups",
		Description: withExamples("", "varve group list", "varve group list --json"),
		Flags:       []cli.Flag{jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		groups, err := cluster.ListGroups(c.Context)
		if err != nil {
			return err
		}
		return show(c, groups, func(p *page) {
			p.table("GROUP", "TYPE", "STATE")
			for _, g := range groups {
				p.row(g.Name, g.Type, g.State)
			}
		})
	})
}

func groupDescribeCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "describe",
		Usage:       "show a group's members, offsets and lag",
		ArgsUsage:   "GROUP",
		Description: withExamples("", "varve group describe billing", "varve group describe billing --json | jq .lag"),
		Flags:       []cli.Flag{jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		group, err := cluster.DescribeGroup(c.Context, c.Args().First())
		if err != nil {
			return err
		}
		return show(c, group, func(p *page) { drawGroup(p, group) })
	})
}

func drawGroup(p *page, group client.Group) {
	p.table("GROUP", "TYPE", "STATE", "ASSIGNOR", "MEMBERS", "LAG")
	p.row(group.Name, group.Type, group.State, group.Assignor, len(group.Members), group.Lag)
	if len(group.Offsets) > 0 {
		p.table("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER")
	}
	for _, o := range group.Offsets {
		p.row(o.Topic, o.Partition, o.Committed, o.End, o.Lag, o.Member)
	}
	if len(group.Members) > 0 {
		p.table("MEMBER", "CLIENT", "HOST", "PARTITIONS")
	}
	for _, m := range group.Members {
		var shares []string
		for _, topic := range slices.Sorted(maps.Keys(m.Partitions)) {
			if len(m.Partitions[topic]) > 0 {
				shares = append(shares, topic+":"+joinNumbers(m.Partitions[topic]))
			}
		}
		p.row(m.ID, m.ClientID, m.Host, strings.Join(shares, " "))
	}
}

func groupDeleteCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:      "delete",
		Usage:     "delete groups and their offsets",
		ArgsUsage: "GROUP...",
		Description: withExamples("If any group is unknown or has members, nothing is deleted.",
			"varve group delete billing"),
	}, func(c *cli.Context, cluster *client.Client) error {
		deleted := func(name string) { say(c, "Deleted group %q.", name) }
		return cluster.DeleteGroups(c.Context, c.Args().Slice(), deleted)
	})
}

func groupResetCommand() *cli.Command {
	var partitions partitionList
	return clientCommand(&cli.Command{
		Name:      "reset-offsets",
		Usage:     "move a stopped group to the start, the end, an offset or a time",
		ArgsUsage: "GROUP",
		Description: withExamples("",
			"varve group reset-offsets billing --to start --dry-run",
			"varve group reset-offsets billing --to '2026-03-01 08:30' --topic orders",
			"varve group reset-offsets billing --offset 1200 --topic orders --partition 3"),
		Flags: []cli.Flag{
			textFlag("to", "move to `PLACE`: start, end, or a time: "+quantity.TimeHelp),
			offsetFlag(),
			byDefault("those with offsets", listFlag("topic", "move only in `TOPIC`; may be repeated")),
			short("p", customVar(&partitions, "partition", "move only in partition `N`; may be repeated")),
			switchFlag("create", "create the group if it does not exist"),
			switchFlag("dry-run", "show the new offsets, and change nothing"),
			jsonFlag(),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		if !c.IsSet("to") && !c.IsSet("offset") {
			return errors.New("say where to: --to start, --to end, --to TIME or --offset N")
		}
		to, err := position(c, "to")
		if err != nil {
			return err
		}
		moves, err := cluster.ResetOffsets(c.Context, client.Reset{
			Group:      c.Args().First(),
			Topics:     c.StringSlice("topic"),
			Partitions: partitions,
			To:         to,
			Create:     c.Bool("create"),
			DryRun:     c.Bool("dry-run"),
		})
		if err != nil {
			return err
		}
		if c.Bool("dry-run") {
			say(c, "Dry run: nothing was changed.")
		}
		return show(c, moves, func(p *page) {
			p.table("TOPIC", "PARTITION", "FROM", "TO")
			for _, move := range moves {
				p.row(move.Topic, move.Partition, move.From, move.To)
			}
		})
	})
}
