// Package cli is the command line of varve.
package cli

import (
	"context"
	"io"

	"github.com/urfave/cli/v2"
)

// commands lists the top-level commands in the order of the help. Their flags get VARVE_*
// variables, and work anywhere on the line, without saying so: see conventions.go and variables.go.
func commands() []*cli.Command {
	return []*cli.Command{
		devCommand(), serveCommand(),
		topicCommand(), produceCommand(), consumeCommand(), groupCommand(), userCommand(), aclCommand(), clusterCommand(),
		benchCommand(), replayCommand(), checkCommand(), restoreCommand(), adoptCommand(),
		versionCommand(), completionCommand(),
	}
}

// Run runs the command that args name.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	return runCommands(ctx, commands(), args, stdin, stdout, stderr)
}

func runCommands(ctx context.Context, list []*cli.Command, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	applyConventions(list)
	line := flagsFirst(list, args)
	unknown := unknownVariables(append(variableNames(line.command), variableNames(list...)...))
	if action := line.command.Action; action != nil {
		line.command.Action = func(c *cli.Context) error {
			pointOut(c, unknown)
			return action(c)
		}
	}
	preferLine(line.command, line.typed)
	app := &cli.App{
		Name:            "varve",
		HelpName:        "varve",
		Usage:           "a Kafka-protocol log on Postgres and an S3 bucket",
		Description:     "Every flag is also a variable: --brokers is VARVE_BROKERS.\nRun 'varve COMMAND --help' for a command's flags and examples.",
		Commands:        list,
		Action:          func(c *cli.Context) error { return helpOrUnknownCommand(c, list, cli.ShowAppHelp) },
		OnUsageError:    usageError,
		ExitErrHandler:  func(*cli.Context, error) {}, // main prints the error, once.
		HideHelpCommand: true,
		Metadata:        map[string]any{typedFlagsKey: line.typed},
		Reader:          stdin,
		Writer:          stdout,
		ErrWriter:       stderr,
	}
	return app.RunContext(ctx, append([]string{app.Name}, line.args...))
}
