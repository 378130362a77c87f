package cli

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

// clientAction is the work of a command that talks to a cluster.
type clientAction func(*cli.Context, *client.Client) error

// clientCommand completes a command that talks to a cluster. It adds the connection's flags, and an action that checks
// the number of operands against the command's ArgsUsage and connects.
func clientCommand(command *cli.Command, action clientAction) *cli.Command {
	config := client.Config{Timeout: 30 * time.Second}
	command.Flags = append(command.Flags, connectionFlags(&config.Timeout)...)
	command.Action = func(c *cli.Context) (err error) {
		if err := checkOperands(c); err != nil {
			return err
		}
		if config.Brokers, config.Security, err = connection(c, clusterFlags); err != nil {
			return err
		}
		config.Notify = func(message string) { say(c, "%s", message) }
		cluster, err := client.Connect(c.Context, config)
		if err != nil {
			return err
		}
		defer cluster.Close()
		return action(c, cluster)
	}
	return command
}

// checkOperands takes each word of ArgsUsage for an operand. One in brackets is optional, and one with dots may repeat.
func checkOperands(c *cli.Context) error {
	operands := c.Command.ArgsUsage
	most := len(strings.Fields(operands))
	least := most - strings.Count(operands, "[")
	if strings.Contains(operands, "...") {
		most = math.MaxInt
	}
	usage := strings.TrimSpace(c.Command.HelpName + " " + operands)
	switch {
	case c.NArg() < least:
		return fmt.Errorf("a name is missing; write '%s'", usage)
	case c.NArg() > most:
		return fmt.Errorf("unexpected %q; write '%s'", c.Args().Get(most), usage)
	}
	return nil
}

// connectionFlags are the flags of every client command. Their names differ from those of the broker's flags, so that
// one environment can hold the variables of both.
func connectionFlags(timeout *time.Duration) []cli.Flag {
	return append([]cli.Flag{
		short("b", textVar(new("localhost:9092"), "brokers",
			"`HOST:PORT` of any broker; separate several with commas")),
		durationVar(timeout, "timeout", "give up on a step after this `DURATION` of retries"),
	}, loginFlags(clusterFlags, "TLS and login:")...)
}

// flagFamily is the prefix that tells the flags of one connection from those of another.
type flagFamily string

const (
	clusterFlags flagFamily = ""
	// sourceFlags are those of the cluster that an import reads.
	sourceFlags flagFamily = "from-"
)

// name returns the family's name for one of clusterFlags.
func (f flagFamily) name(flag string) string {
	if f != clusterFlags && flag == "brokers" {
		return strings.TrimSuffix(string(f), "-")
	}
	return string(f) + flag
}

var mentionedFlag = regexp.MustCompile(`--(brokers|command-config|tls|sasl-mechanism|user|password|token)\b`)

// reword changes the flags that a text mentions into the family's.
func (f flagFamily) reword(text string) string {
	return mentionedFlag.ReplaceAllStringFunc(text, func(flag string) string { return "--" + f.name(flag[2:]) })
}

func loginFlags(family flagFamily, category string) (flags []cli.Flag) {
	add := func(declare func(name, usage string) cli.Flag, name, usage string) {
		flag := declare(family.name(name), family.reword(usage))
		flagField(flag, "Category").SetString(category)
		flags = append(flags, flag)
	}
	add(textFlag, "command-config",
		"a Kafka client.properties `FILE`, which overrides variables, and which flags override")
	add(switchFlag, "tls", "use TLS, as the other --tls flags also do")
	add(textFlag, "tls-ca", "PEM `FILE` of the authorities to trust in place of the system's")
	add(textFlag, "tls-client-cert", "PEM `FILE` of a certificate to show")
	add(textFlag, "tls-client-key", "PEM `FILE` of its key")
	add(textFlag, "sasl-mechanism",
		"`NAME`: SCRAM-SHA-512, which a password implies, SCRAM-SHA-256, PLAIN or OAUTHBEARER")
	add(textFlag, "user", "`NAME` to log in with")
	add(textFlag, "password", "its `PASSWORD`; other users of the machine can see a flag, but not the variable")
	add(textFlag, "password-file", "`FILE` that holds --password")
	add(textFlag, "token", "an OAUTHBEARER `TOKEN` to log in with")
	add(textFlag, "token-file", "`FILE` that holds --token")
	return flags
}
