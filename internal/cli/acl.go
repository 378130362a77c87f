package cli

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/access"
)

func aclCommand() *cli.Command {
	return &cli.Command{
		Name:    "acl",
		Aliases: []string{"acls"},
		Usage:   "add, list and delete the rules of who may do what",
		Subcommands: []*cli.Command{
			aclSubcommand(&cli.Command{
				Name:      "add",
				Usage:     "allow or deny operations to a principal",
				ArgsUsage: "PRINCIPAL",
				Description: withExamples(
					"A bare name means User:NAME, and '*' everyone. Each operation is added for each resource.",
					"varve acl add billing --operation write --topic invoices",
					"varve acl add reports --operation read --topic 'sales.*' --group reports",
					"varve acl add '*' --deny --operation all --topic '*' --host 10.9.0.0/16"),
			}, (*client.Client).CreateACLs),
			aclSubcommand(&cli.Command{
				Name:      "list",
				Aliases:   []string{"ls"},
				Usage:     "list ACLs",
				ArgsUsage: "[PRINCIPAL]",
				Description: withExamples("A resource selects every ACL that applies to it.",
					"varve acl list", "varve acl list --topic sales.eu"),
			}, (*client.Client).ListACLs),
			aclSubcommand(&cli.Command{
				Name:      "delete",
				Usage:     "delete ACLs, and show which",
				ArgsUsage: "[PRINCIPAL]",
				Description: withExamples("A resource selects the ACLs that were added with exactly that name.",
					"varve acl delete billing", "varve acl delete reports --topic 'sales.*'"),
			}, (*client.Client).DeleteACLs),
		},
	}
}

type aclAction func(*client.Client, context.Context, client.ACLSelection) ([]client.ACL, error)

// aclSubcommand completes a command that selects ACLs by flags, acts on them and prints them.
func aclSubcommand(command *cli.Command, act aclAction) *cli.Command {
	const resourceUsage = "a `NAME`, a PREFIX* or *; may be repeated"
	var topics, groups, transactionalIDs repeated
	command.Flags = []cli.Flag{
		listFlag("operation", "`NAMES` such as read, write, create, delete, alter, describe, alter-configs or all"),
		customVar(&topics, "topic", resourceUsage),
		customVar(&groups, "group", resourceUsage),
		customVar(&transactionalIDs, "transactional-id", resourceUsage),
		switchFlag("cluster", "the cluster itself"),
		byDefault("any", textFlag("host", "the client's IP `ADDRESS`, or a network such as 10.0.0.0/8")),
		switchFlag("allow", "ACLs that allow, which is what add makes unless told otherwise"),
		switchFlag("deny", "ACLs that deny, which win over any that allow"),
	}
	// These flags have variables of their own, so that a VARVE_GROUP meant for another command cannot widen a grant.
	for _, flag := range command.Flags {
		setVariable(flag, variablePrefix+"ACL_")
	}
	command.Flags = append(command.Flags, jsonFlag())
	return clientCommand(command, func(c *cli.Context, cluster *client.Client) error {
		selection := client.ACLSelection{
			Principal:  c.Args().First(),
			Host:       c.String("host"),
			Operations: c.StringSlice("operation"),
			Allow:      c.Bool("allow"),
			Deny:       c.Bool("deny"),
		}
		selection.Add(kmsg.ACLResourceTypeTopic, topics...)
		selection.Add(kmsg.ACLResourceTypeGroup, groups...)
		if c.Bool("cluster") {
			selection.Add(kmsg.ACLResourceTypeCluster, access.ClusterName)
		}
		selection.Add(kmsg.ACLResourceTypeTransactionalId, transactionalIDs...)
		if selection.Allow && selection.Deny {
			return errors.New("--allow and --deny exclude each other; keep one")
		}
		if c.Args().Present() && selection.Principal == "" {
			return errors.New("the principal is empty")
		}
		acls, err := act(cluster, c.Context, selection)
		if err != nil {
			return err
		}
		return show(c, acls, func(p *page) {
			p.table("PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST")
			for _, a := range acls {
				p.row(a.Principal, a.Permission, a.Operation, a.Resource, a.Name, a.Pattern, a.Host)
			}
		})
	})
}
