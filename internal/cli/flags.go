package cli

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/certs"
	"github.com/varvelog/varve/base/quantity"
)

// These functions declare flags. In a usage text, the word in backquotes names the flag's value in the help.
// A command reads the value of an xFlag from its cli.Context. An xVar stores the value in a variable, whose present
// value is the default.

func textFlag(name, usage string) cli.Flag { return &cli.StringFlag{Name: name, Usage: usage} }

func listFlag(name, usage string) cli.Flag { return &cli.StringSliceFlag{Name: name, Usage: usage} }

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// numberFlag is a decimal number that may be left out. The help shows ifAbsent as its default.
func numberFlag(name, ifAbsent, usage string) cli.Flag {
	return &cli.Int64Flag{Name: name, Usage: usage, Base: 10, DefaultText: ifAbsent}
}

func textVar(value *string, name, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, Value: *value, Destination: value}
}

func switchVar(value *bool, name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, Value: *value, Destination: value}
}

func countVar(value *int, name, usage string) cli.Flag {
	return &cli.IntFlag{Name: name, Usage: usage, Value: *value, Destination: value}
}

func customVar(value cli.Generic, name, usage string) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage, Value: value}
}

func sizeVar(value *int64, name, usage string) cli.Flag {
	return customVar((*quantity.Size)(value), name, usage)
}

func durationVar(value *time.Duration, name, usage string) cli.Flag {
	return customVar((*quantity.Duration)(value), name, usage)
}

// flagField returns a field that all of the library's flag types have, and for which none has a setter.
func flagField(flag cli.Flag, name string) reflect.Value {
	return reflect.ValueOf(flag).Elem().FieldByName(name)
}

// short gives a flag a name of one letter too.
func short(letter string, flag cli.Flag) cli.Flag {
	flagField(flag, "Aliases").Set(reflect.ValueOf([]string{letter}))
	return flag
}

// byDefault gives a flag the words that the help shows in place of its default value.
func byDefault(text string, flag cli.Flag) cli.Flag {
	flagField(flag, "DefaultText").SetString(text)
	return flag
}

// repeated is a flag that may be given many times. The library's own would split a value such as
// cleanup.policy=compact,delete at the comma.
type repeated []string

func (r *repeated) Set(text string) error { *r = append(*r, text); return nil }
func (r *repeated) String() string        { return strings.Join(*r, " ") }

// partitionList is a flag of partition numbers, repeated or separated by commas.
type partitionList []int

func (l *partitionList) Set(text string) error {
	for field := range strings.SplitSeq(text, ",") {
		partition, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			return fmt.Errorf("%q is not a partition number", field)
		}
		if !slices.Contains(*l, partition) {
			*l = append(*l, partition)
		}
	}
	return nil
}

func (l *partitionList) String() string { return joinNumbers(*l) }

func optionalInt(c *cli.Context, name string) *int {
	if !c.IsSet(name) {
		return nil
	}
	return new(c.Int(name))
}

// secretFlag returns the value of the flag NAME, or the contents of the file that the flag NAME-file names.
func secretFlag(c *cli.Context, name string) (string, error) {
	path := c.String(name + "-file")
	switch {
	case path == "":
		return c.String(name), nil
	case c.String(name) != "":
		return "", fmt.Errorf("--%[1]s and --%[1]s-file are both set, as flags or variables; keep one", name)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("--%s-file: %w", name, err)
	}
	defer func() { _ = file.Close() }()
	secret, err := certs.ReadSecret(file, path)
	if err != nil {
		return "", fmt.Errorf("--%s-file: %w", name, err)
	}
	return secret, nil
}

// onlyFlags refuses an operand. Its error does not repeat the operand, which may be a URL with a password.
func onlyFlags(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("%s takes only flags; see '%s --help'", c.Command.Name, c.Command.HelpName)
	}
	return nil
}
