package cli

import (
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

func topicCommand() *cli.Command {
	return &cli.Command{
		Name:    "topic",
		Aliases: []string{"topics"},
		Usage:   "create, list, describe, alter and delete topics",
		Subcommands: []*cli.Command{
			topicCreateCommand(), topicListCommand(), topicDescribeCommand(), topicAlterCommand(), topicDeleteCommand(),
		},
	}
}

func settingsFlag(into *repeated) cli.Flag {
	return customVar(into, "config", "a topic setting as `NAME=VALUE`, with units if you like; may be repeated")
}

func topicCreateCommand() *cli.Command {
	var configs repeated
	return clientCommand(&cli.Command{
		Name:      "create",
		Usage:     "create a topic",
		ArgsUsage: "TOPIC",
		Description: withExamples("",
			"varve topic create orders --partitions 6",
			"varve topic create prices --config cleanup.policy=compact --config segment.ms=1h"),
		Flags: []cli.Flag{
			short("p", numberFlag("partitions", "the broker's", "`N` partitions")),
			numberFlag("replication-factor", "the broker's",
				"`N` replicas to report to Kafka's tools; Postgres and the bucket keep the copies"),
			settingsFlag(&configs),
			switchFlag("if-not-exists", "succeed, changing nothing, if the topic exists"),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		settings, err := client.ParseSettings(configs)
		if err != nil {
			return err
		}
		name := c.Args().First()
		topic := client.NewTopic{
			Name:              name,
			Settings:          settings,
			Partitions:        optionalInt(c, "partitions"),
			ReplicationFactor: optionalInt(c, "replication-factor"),
		}
		switch err := cluster.CreateTopic(c.Context, topic); {
		case err == nil:
			say(c, "Created topic %q.", name)
		case errors.Is(err, client.ErrExists) && c.Bool("if-not-exists"):
			say(c, "Topic %q exists already.", name)
		default:
			return err
		}
		return nil
	})
}

func topicListCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "list",
		Aliases:     []string{"ls"},
		Usage:       "list the topics",
		Description: withExamples("", "varve topic list", "varve topic list --json | jq -r '.[].name'"),
		Flags:       []cli.Flag{jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		topics, err := cluster.ListTopics(c.Context)
		if err != nil {
			return err
		}
		return show(c, topics, func(p *page) {
			p.table("TOPIC", "PARTITIONS")
			for _, t := range topics {
				p.row(t.Name, t.Partitions)
			}
		})
	})
}

func topicDescribeCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "describe",
		Usage:       "show a topic's partitions, offsets and settings",
		ArgsUsage:   "TOPIC",
		Description: withExamples("", "varve topic describe orders", "varve topic describe orders --defaults"),
		Flags: []cli.Flag{
			switchFlag("defaults", "also show the settings that are at their defaults"),
			jsonFlag(),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		topic, err := cluster.DescribeTopic(c.Context, c.Args().First())
		if err != nil {
			return err
		}
		return show(c, topic, func(p *page) {
			p.table("PARTITION", "LEADER", "START", "END")
			for _, partition := range topic.Partitions {
				p.row(partition.ID, partition.Leader, partition.Start, partition.End)
			}
			// A limited retention is shown even as a default, because it loses records and differs between topics.
			settings := slices.DeleteFunc(topic.Settings, func(s client.Setting) bool {
				expires := s.Name == "retention.ms" && s.Value != "-1"
				return s.Default && !expires && !c.Bool("defaults")
			})
			if len(settings) > 0 {
				p.table("SETTING", "VALUE", "SOURCE")
			}
			for _, s := range settings {
				p.row(s.Name, s.Value, map[bool]string{true: "default", false: "topic"}[s.Default])
			}
		})
	})
}

func topicAlterCommand() *cli.Command {
	var configs, unset repeated
	return clientCommand(&cli.Command{
		Name:      "alter",
		Usage:     "change a topic's settings, or add partitions",
		ArgsUsage: "TOPIC",
		Description: withExamples("Adding partitions changes where a key's later records go.",
			"varve topic alter orders --config retention.ms=30d --unset retention.bytes",
			"varve topic alter orders --partitions 12"),
		Flags: []cli.Flag{
			short("p", numberFlag("partitions", "unchanged", "grow to `N` partitions")),
			settingsFlag(&configs),
			customVar(&unset, "unset", "return setting `NAME` to its default; may be repeated"),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		settings, err := client.ParseSettings(configs)
		if err != nil {
			return err
		}
		change := client.TopicChange{Partitions: optionalInt(c, "partitions"), Set: settings, Unset: unset}
		if err := cluster.AlterTopic(c.Context, c.Args().First(), change); err != nil {
			return err
		}
		say(c, "Altered topic %q.", c.Args().First())
		return nil
	})
}

func topicDeleteCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "delete",
		Usage:       "delete topics and all their records",
		ArgsUsage:   "TOPIC...",
		Description: withExamples("If any name is unknown, nothing is deleted.", "varve topic delete orders prices"),
	}, func(c *cli.Context, cluster *client.Client) error {
		deleted := func(name string) { say(c, "Deleted topic %q.", name) }
		return cluster.DeleteTopics(c.Context, c.Args().Slice(), deleted)
	})
}
