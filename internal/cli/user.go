package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/varvelog/varve/base/certs"
	"github.com/varvelog/varve/internal/client"
)

func userCommand() *cli.Command {
	return &cli.Command{
		Name:        "user",
		Aliases:     []string{"users"},
		Usage:       "create, list and delete the users who log in with a password",
		Subcommands: []*cli.Command{userSetCommand(), userListCommand(), userDeleteCommand()},
	}
}

func userSetCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:      "set",
		Usage:     "create a user, or change a user's password",
		ArgsUsage: "NAME",
		Description: withExamples(
			"Without a flag or its variable, the new password is asked for, or read from standard input.",
			"varve user set billing --command-config admin.properties",
			"varve user set billing --new-password-file /run/secrets/billing"),
		Flags: []cli.Flag{
			textFlag("new-password", "the user's `PASSWORD`"),
			textFlag("new-password-file", "`FILE` that holds --new-password"),
		},
	}, func(c *cli.Context, cluster *client.Client) error {
		password, err := secretFlag(c, "new-password")
		if err == nil && password == "" {
			password, err = askPassword(c)
		}
		if err != nil {
			return err
		}
		if password == "" {
			return errors.New("the new password is empty; type one, or give --new-password-file")
		}
		if err := cluster.SetPassword(c.Context, userName(c), password); err != nil {
			return err
		}
		say(c, "Set the password of user %q.", userName(c))
		return nil
	})
}

// userName returns the operand, which may be written as a principal: User:NAME.
func userName(c *cli.Context) string { return strings.TrimPrefix(c.Args().First(), "User:") }

func askPassword(c *cli.Context) (string, error) {
	if file, ok := c.App.Reader.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		_, _ = fmt.Fprint(c.App.ErrWriter, "New password: ")
		typed, err := term.ReadPassword(int(file.Fd()))
		say(c, "")
		return string(typed), cmp.Or(err, c.Err())
	}
	return certs.ReadSecret(c.App.Reader, "standard input")
}

func userListCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:        "list",
		Aliases:     []string{"ls"},
		Usage:       "list the users",
		Description: withExamples("", "varve user list --command-config admin.properties"),
		Flags:       []cli.Flag{jsonFlag()},
	}, func(c *cli.Context, cluster *client.Client) error {
		users, err := cluster.ListUsers(c.Context)
		if err != nil {
			return err
		}
		return show(c, users, func(p *page) {
			p.table("USER", "MECHANISMS")
			for _, user := range users {
				p.row(user.Name, strings.Join(user.Mechanisms, ","))
			}
		})
	})
}

func userDeleteCommand() *cli.Command {
	return clientCommand(&cli.Command{
		Name:      "delete",
		Usage:     "delete a user",
		ArgsUsage: "NAME",
		Description: withExamples("Its connections and its logins to the console end, and its ACLs are deleted.",
			"varve user delete billing"),
	}, func(c *cli.Context, cluster *client.Client) error {
		if err := cluster.DeleteUser(c.Context, userName(c)); err != nil {
			return err
		}
		say(c, "Deleted user %q.", userName(c))
		return nil
	})
}
