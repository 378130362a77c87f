// Package cli is the command line of varve. It declares the flags, calls the package that does the work, and prints
// the result.
//
// Start at commands in cli.go. Each command has a file of its name. conventions.go and variables.go hold what applies
// to all commands, flags.go the ways to declare a flag, and connect.go what the clients of a cluster share. The flag
// tables in docs/reference are generated from these declarations, by go test -update.
package cli

import (
	"context"
	"io"

	"github.com/urfave/cli/v2"
)

// commands lists the top-level commands in the order of the help. Every flag of theirs gets a VARVE_* variable, and
// works anywhere on the line, without the command doing anything for it.
func commands() []*cli.Command {
	return []*cli.Command{
		devCommand(), serveCommand(),
		topicCommand(), produceCommand(), consumeCommand(), groupCommand(),
		userCommand(), aclCommand(), clusterCommand(), importCommand(), benchCommand(),
		replayCommand(), checkCommand(), restoreCommand(), adoptCommand(),
		versionCommand(), completionCommand(),
	}
}

// Run runs the command that args name, which do not include the program's own name. It leaves printing the error to
// the caller.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	return runCommands(ctx, commands(), args, stdin, stdout, stderr)
}

func runCommands(ctx context.Context, list []*cli.Command, args []string, in io.Reader, out, errOut io.Writer) error {
	applyConventions(list)
	line := flagsFirst(list, args)
	unknown := unknownVariables(append(variableNames(line.command), variableNames(list...)...))
	if action := line.command.Action; action != nil {
		line.command.Action = func(c *cli.Context) error {
			warnOfVariables(c, unknown)
			return action(c)
		}
	}
	preferLine(line.command, line.typed)
	app := &cli.App{
		Name:     "varve",
		HelpName: "varve",
		Usage:    "a Kafka-protocol log on Postgres and an S3 bucket",
		Description: "Every flag is also a variable: --brokers is VARVE_BROKERS.\n" +
			"Run 'varve COMMAND --help' for a command's flags and examples.",
		Commands:        list,
		Action:          func(c *cli.Context) error { return helpOrUnknownCommand(c, list, cli.ShowAppHelp) },
		OnUsageError:    usageError,
		ExitErrHandler:  func(*cli.Context, error) {}, // main prints the error, once.
		HideHelpCommand: true,
		Metadata:        map[string]any{typedFlagsKey: line.typed},
		Reader:          in,
		Writer:          out,
		ErrWriter:       errOut,
	}
	return app.RunContext(ctx, append([]string{app.Name}, line.args...))
}
