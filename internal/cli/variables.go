package cli

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

const variablePrefix = "VARVE_"

// setVariable gives a flag the variable that is its name in capitals, after prefix.
func setVariable(flag cli.Flag, prefix string) {
	name := prefix + strings.ToUpper(strings.ReplaceAll(flag.Names()[0], "-", "_"))
	flagField(flag, "EnvVars").Set(reflect.ValueOf([]string{name}))
}

// alternatives are pairs of flags that decide the same thing, so that one on the line turns off the variable of
// the other. A flag and its NAME-file are such a pair without being listed. A pair that begins with a command's
// name holds only in that command. The flags of a connection have rules of their own, in connect_choice.go.
var alternatives = []struct{ command, one, other string }{
	{"", "from", "offset"},
	{"", "to", "offset"},
	{"", "until", "until-offset"},
	{"", "json", "format"},
	{"", "json", "key-separator"},
	{"", "allow", "deny"},
	{"", "config", "unset"},
	{"", "postgres", "dev"},
	{"consume", "group", "partition"},
	{"consume", "group", "offset"},
	{"produce", "partition", "repartition"},
	{"replay", "into", "json"},
	{"replay", "into", "format"},
	{"replay", "into", "key-separator"},
}

// addsToVariable are the repeated flags whose values on the line join that of their variable.
var addsToVariable = []string{"config", "header", "super-user"}

// overrides reports whether the flag typed, being on the line, turns off the variable of the flag other.
func overrides(command *cli.Command, typed, other string) bool {
	switch {
	case typed == other:
		return !slices.Contains(addsToVariable, typed)
	case typed == other+"-file" || other == typed+"-file":
		return true
	case typed == "key-separator" && other == "format":
		return true // Only text has a separator, and text is the default.
	}
	for _, pair := range alternatives {
		matches := pair.one == typed && pair.other == other || pair.one == other && pair.other == typed
		if matches && (pair.command == "" || pair.command == command.Name) {
			return true
		}
	}
	return false
}

// preferLine turns off the variables that the flags on a command's line override, before the library reads them.
func preferLine(command *cli.Command, typed []string) {
	for _, flag := range command.Flags {
		if slices.ContainsFunc(typed, func(name string) bool { return overrides(command, name, flag.Names()[0]) }) {
			flagField(flag, "EnvVars").SetZero()
		}
	}
}

// typedFlagsKey is where the application's Metadata holds the long names of the flags on the line.
const typedFlagsKey = "typed flags"

// onLine reports whether a flag is on the line, whereas IsSet is also true of its variable.
func onLine(c *cli.Context, name string) bool {
	typed, _ := c.App.Metadata[typedFlagsKey].([]string)
	return slices.Contains(typed, name)
}

// variableNames returns the variables of some commands and of all below them.
func variableNames(commands ...*cli.Command) (names []string) {
	for _, command := range commands {
		for _, flag := range command.Flags {
			names = append(names, flag.(cli.DocGenerationFlag).GetEnvVars()...)
		}
		names = append(names, variableNames(command.Subcommands...)...)
	}
	return names
}

// othersVariable matches a NAME=VALUE that has Varve's prefix and is not meant for it: what Kubernetes and
// Docker's links define for each service whose name begins with varve, and what Varve's own tests read.
var othersVariable = regexp.MustCompile(
	`^VARVE_(\w+_)?(SERVICE_(HOST|PORT\w*)=|PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)\w*=)|^VARVE_TEST_`)

// unknownVariable looks like a variable of Varve's and is not. nearest is the known name that it may be meant for.
type unknownVariable struct{ name, nearest string }

// unknownVariables looks through the environment. A variable of any command is known, since one environment may
// serve a broker and its clients. Of two names that are equally near, the earlier in known is suggested.
func unknownVariables(known []string) (unknown []unknownVariable) {
	var endings []string
	for _, name := range known {
		endings = append(endings, strings.TrimPrefix(name, variablePrefix))
	}
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, _, _ := strings.Cut(entry, "=")
		ending, prefixed := strings.CutPrefix(name, variablePrefix)
		if !prefixed || slices.Contains(endings, ending) || othersVariable.MatchString(entry) {
			continue
		}
		variable := unknownVariable{name: client.Printable(name)}
		if nearest, found := client.Nearest(ending, endings); found {
			variable.nearest = variablePrefix + nearest
		}
		unknown = append(unknown, variable)
	}
	return unknown
}

// warnOfVariables warns of unknown variables: in the log if the command is a broker, and otherwise on standard error.
// It never shows a value, which may be a password.
func warnOfVariables(c *cli.Context, unknown []unknownVariable) {
	// Only the commands of a broker have the flags from which a logger can be made.
	logger, err := newLogger(c)
	for _, v := range unknown {
		switch {
		case err == nil:
			logger.Warn("ignored an unknown variable", "variable", v.name, "nearest", v.nearest)
		case v.nearest != "":
			say(c, "Warning: %s is not a variable of Varve, and has no effect; did you mean %s?", v.name, v.nearest)
		default:
			say(c, "Warning: %s is not a variable of Varve, and has no effect.", v.name)
		}
	}
}
