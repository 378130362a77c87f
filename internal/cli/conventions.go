package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// applyConventions gives every flag its variable. It also makes a mistake on the line fail with a message of one line,
// where the library would print the whole help.
func applyConventions(commands []*cli.Command) {
	for _, command := range commands {
		for _, flag := range command.Flags {
			if flagField(flag, "EnvVars").Len() == 0 {
				setVariable(flag, variablePrefix)
			}
		}
		command.OnUsageError = usageError
		command.HideHelpCommand = true // A topic may be called "help" or "h".
		if command.Action == nil {
			command.Action = func(c *cli.Context) error {
				return helpOrUnknownCommand(c, command.Subcommands, cli.ShowSubcommandHelp)
			}
		}
		applyConventions(command.Subcommands)
	}
}

// flagAdvice says what to write in place of a flag that people know from Kafka's tools, or from another command.
var flagAdvice = map[string]string{
	"varve consume --from-beginning": "it reads from the start unless told otherwise",
	"varve consume --max-messages":   "write --limit",
	"varve produce --json":           "write --format json",
}

func unknownFlag(command *cli.Command, name string) error {
	flag := strings.Repeat("-", min(len(name), 2)) + name
	advice := flagAdvice[command.HelpName+" "+flag]
	switch {
	case (name == "bootstrap-server" || name == "broker-list") && takesValue(command, "brokers"):
		advice = "write --brokers"
	case (name == "topic" || name == "group") && strings.Contains(command.ArgsUsage, strings.ToUpper(name)):
		advice = fmt.Sprintf("write '%s %s'", command.HelpName, command.ArgsUsage)
	case advice == "":
		return fmt.Errorf("unknown flag %s", flag)
	}
	return fmt.Errorf("unknown flag %s: %s", flag, advice)
}

func usageError(c *cli.Context, err error, _ bool) error {
	if name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); unknown {
		err = unknownFlag(c.Command, name)
	}
	return fmt.Errorf("%w; see '%s --help'", err, c.Command.HelpName)
}

func helpOrUnknownCommand(c *cli.Context, known []*cli.Command, showHelp cli.ActionFunc) error {
	if !c.Args().Present() {
		return showHelp(c)
	}
	var names []string
	for _, command := range known {
		names = append(names, command.Name)
	}
	list := strings.Join(names, ", ")
	return fmt.Errorf("unknown command %q; '%s' has %s", c.Args().First(), c.Command.HelpName, list)
}

// commandLine is what the user typed, as flagsFirst has understood it.
type commandLine struct {
	// args are the words in the order that the library needs.
	args []string
	// command is the innermost one that the line names.
	command *cli.Command
	// typed are the long names of that command's flags on the line. A request for help has none.
	typed []string
}

// flagsFirst reorders a line into commands, flags and operands, because the library stops reading flags at the first
// operand. It also turns "help COMMAND" into "COMMAND --help".
func flagsFirst(commands []*cli.Command, args []string) commandLine {
	var path, flags, names, operands []string
	scope := &cli.Command{Subcommands: commands}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		choosing := len(operands) == 0 && len(scope.Subcommands) > 0
		switch {
		case arg == "--":
			operands = append(operands, args[i+1:]...)
			i = len(args)
		case strings.HasPrefix(arg, "-") && arg != "-":
			name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
			flags = append(flags, arg)
			names = append(names, name)
			if takesValue(scope, strings.TrimLeft(arg, "-")) {
				if i++; i == len(args) {
					// The library reports the missing value.
					return commandLine{args: slices.Concat(path, flags), command: scope}
				}
				flags = append(flags, args[i])
			}
		case choosing && arg == "help":
			flags = append(flags, "--help")
		case choosing && scope.Command(arg) != nil:
			path = append(path, arg)
			scope = scope.Command(arg)
		default:
			operands = append(operands, arg)
		}
	}
	wantsHelp := slices.Contains(flags, "--help") || slices.Contains(flags, "-h")
	line := commandLine{command: scope}
	switch {
	case len(operands) > 0 && len(scope.Subcommands) > 0:
		line.args = append(path, "--", operands[0]) // The unknown command is the mistake to report.
	case len(operands) == 0 || wantsHelp:
		line.args = slices.Concat(path, flags)
	default:
		line.args = slices.Concat(path, flags, []string{"--"}, operands)
	}
	wasTyped := func(name string) bool { return slices.Contains(names, name) }
	for _, flag := range scope.Flags {
		if !wantsHelp && slices.ContainsFunc(flag.Names(), wasTyped) {
			line.typed = append(line.typed, flag.Names()[0])
		}
	}
	return line
}

// takesValue reports whether the named flag is followed by a value. It looks in the subcommands too, because a flag may
// come before the name of the subcommand that it belongs to.
func takesValue(command *cli.Command, name string) bool {
	for _, flag := range command.Flags {
		if described, ok := flag.(cli.DocGenerationFlag); ok && slices.Contains(flag.Names(), name) {
			return described.TakesValue()
		}
	}
	return slices.ContainsFunc(command.Subcommands, func(sub *cli.Command) bool { return takesValue(sub, name) })
}
