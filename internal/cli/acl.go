package cli

import (
	"context"
	"errors"
	"strings"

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
				Name: "add", Usage: "allow or deny operations to a principal", ArgsUsage: "PRINCIPAL",
				Description: withExamples("A bare name means User:NAME, and '*' everyone. Each operation is added for each resource.",
					"varve acl add billing --operation write --topic invoices",
					"varve acl add reports --operation read --topic 'sales.*' --group reports",
					"varve acl add '*' --deny --operation all --topic '*' --host 10.9.0.0/16"),
			}, oneOperand, (*client.Client).CreateACLs),
			aclSubcommand(&cli.Command{
				Name: "list", Aliases: []string{"ls"}, Usage: "list ACLs", ArgsUsage: "[PRINCIPAL]",
				Description: withExamples("A resource selects every ACL that applies to it.", "varve acl list", "varve acl list --topic sales.eu"),
			}, operands{0, 1}, (*client.Client).ListACLs),
			aclSubcommand(&cli.Command{
				Name: "delete", Usage: "delete ACLs, and show which", ArgsUsage: "[PRINCIPAL]",
				Description: withExamples("A resource selects the ACLs that were added with exactly that name.",
					"varve acl delete billing", "varve acl delete reports --topic 'sales.*'"),
			}, operands{0, 1}, (*client.Client).DeleteACLs),
		},
	}
}

var aclResourceFlags = map[string]kmsg.ACLResourceType{
	"topic": kmsg.ACLResourceTypeTopic, "group": kmsg.ACLResourceTypeGroup, "transactional-id": kmsg.ACLResourceTypeTransactionalId,
}

func aclSubcommand(
	command *cli.Command, takes operands, act func(*client.Client, context.Context, client.ACLSelection) ([]client.ACL, error),
) *cli.Command {
	// Not VARVE_GROUP and the like: a variable set for another command must not widen a grant.
	variable := func(name string) []string {
		return []string{"VARVE_ACL_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))}
	}
	resource := func(name string) cli.Flag {
		return &cli.GenericFlag{Name: name, EnvVars: variable(name), Value: new(repeated), Usage: "a `NAME`, a PREFIX* or *; may be repeated"}
	}
	toggle := func(name, usage string) cli.Flag {
		return &cli.BoolFlag{Name: name, EnvVars: variable(name), Usage: usage, DisableDefaultText: true}
	}
	command.Flags = []cli.Flag{
		&cli.StringSliceFlag{Name: "operation", EnvVars: variable("operation"), Usage: "`NAMES` such as read, write, create, delete, alter, describe, alter-configs or all"},
		resource("topic"), resource("group"), resource("transactional-id"),
		toggle("cluster", "the cluster itself"),
		&cli.StringFlag{Name: "host", EnvVars: variable("host"), DefaultText: "any", Usage: "the client's IP `ADDRESS`, or a network such as 10.0.0.0/8"},
		toggle("allow", "ACLs that allow, which is what add makes unless told otherwise"),
		toggle("deny", "ACLs that deny, which win over any that allow"),
		jsonFlag(),
	}
	return clientCommand(command, takes, func(c *cli.Context, cluster *client.Client) error {
		selection := client.ACLSelection{
			Principal: c.Args().First(), Host: c.String("host"), Operations: c.StringSlice("operation"),
			Allow: c.Bool("allow"), Deny: c.Bool("deny"), Resources: map[kmsg.ACLResourceType][]string{},
		}
		if selection.Allow && selection.Deny {
			return errors.New("--allow and --deny exclude each other; keep one")
		}
		if c.Args().Present() && selection.Principal == "" {
			return errors.New("the principal is empty")
		}
		for flag, kind := range aclResourceFlags {
			if names := *c.Generic(flag).(*repeated); len(names) > 0 {
				selection.Resources[kind] = names
			}
		}
		if c.Bool("cluster") {
			selection.Resources[kmsg.ACLResourceTypeCluster] = []string{access.ClusterName}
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
