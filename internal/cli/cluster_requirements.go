package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
)

// stopRequiringCommand works on the database and not through a broker, because it is needed when no broker will start.
func stopRequiringCommand() *cli.Command {
	known := strings.Join(access.RequirementNames(), ", ")
	return &cli.Command{
		Name:      "stop-requiring",
		Usage:     "let brokers start with less security than the cluster has had",
		ArgsUsage: "WHAT...",
		Description: withExamples("WHAT is any of "+known+".\n"+
			"Running brokers go on as they were started. The next one to start with WHAT makes it required again.",
			"varve cluster stop-requiring acls --postgres postgres://varve@db/varve",
			"varve cluster stop-requiring logins tls --dev .varve"),
		Flags: []cli.Flag{
			postgresFlag("the database"),
			textFlag("dev", "the data `DIR` of a stopped 'varve dev', in place of --postgres"),
		},
		Action: func(c *cli.Context) error {
			names := strings.FieldsFunc(strings.ToLower(strings.Join(c.Args().Slice(), " ")), func(r rune) bool {
				return r == ' ' || r == ','
			})
			unknown := func(name string) bool { return !slices.Contains(access.RequirementNames(), name) }
			if len(names) == 0 || slices.ContainsFunc(names, unknown) {
				// The operand is not repeated: it may be a URL with a password.
				return errors.New("stop-requiring takes one or more of " + known)
			}
			lower := func(url string) error { return stopRequiring(c, url, names) }
			switch {
			case c.String("dev") != "":
				return broker.WithDevDatabase(c.Context, c.String("dev"), lower)
			case c.String("postgres") != "":
				return lower(c.String("postgres"))
			}
			return fmt.Errorf("stop-requiring needs --postgres, or --dev for 'varve dev'; see '%s --help'",
				c.Command.HelpName)
		},
	}
}

// requireCluster fails unless the database holds a cluster. Opening a mistaken URL for writing would create Varve's
// tables there, and the command would then report success.
func requireCluster(c *cli.Context, url string) error {
	store, err := metadata.OpenReadOnly(c.Context, url)
	if err != nil {
		return err
	}
	defer store.Close()
	holds, err := store.Identity.HoldsCluster(c.Context)
	if err == nil && !holds {
		return errors.New("the database holds no Varve cluster; give --postgres the URL that the brokers use")
	}
	return err
}

func stopRequiring(c *cli.Context, url string, names []string) error {
	if err := requireCluster(c, url); err != nil {
		return err
	}
	store, err := metadata.Open(c.Context, url)
	if err != nil {
		return err
	}
	defer store.Close()
	left, err := store.Access.StopRequiring(c.Context, names...)
	if err != nil {
		return err
	}
	say(c, "The cluster no longer requires %s.", strings.Join(names, ", "))
	if still := left.Names(); len(still) > 0 {
		say(c, "It still requires %s.", strings.Join(still, ", "))
	}
	return nil
}
