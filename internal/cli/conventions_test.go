package cli

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestFlagsWorkAnywhere(t *testing.T) {
	t.Setenv("VARVE_KEY_SEPARATOR", "from-env")
	for line, want := range map[string]string{
		"a b x --key-separator 1 y -v":  "x y|1|true",
		"--key-separator=1 -v a b x":    "x|1|true",
		"a --key-separator b b help -":  "help -|b|false",
		"a b --key-separator -5 -- -v":  "-v|-5|false",
		"a b --key-separator -- x -v=0": "x|--|false",
		"a b h":                         "h|from-env|false",
	} {
		var got string
		leaf := &cli.Command{
			Name: "b",
			Flags: []cli.Flag{
				&cli.StringFlag{Name: "key-separator"},
				&cli.BoolFlag{Name: "verbose", Aliases: []string{"v"}},
			},
			Action: func(c *cli.Context) error {
				got = strings.Join(c.Args().Slice(), " ") + "|" + c.String("key-separator") + "|" + c.String("verbose")
				return nil
			},
		}
		err := runCommands(
			t.Context(),
			[]*cli.Command{{Name: "a", Subcommands: []*cli.Command{leaf}}},
			strings.Fields(line),
			nil,
			io.Discard,
			io.Discard,
		)
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", line, got, err, want)
		}
	}
}

func TestEveryCommandHasHelpWithExamplesAndVariables(t *testing.T) {
	var walk func(path string, list []*cli.Command)
	walk = func(path string, list []*cli.Command) {
		for _, command := range list {
			name := path + " " + command.Name
			if walk(name, command.Subcommands); len(command.Subcommands) > 0 {
				continue
			}
			var help strings.Builder
			if err := Run(t.Context(), strings.Fields("help"+name), nil, &help, io.Discard); err != nil {
				t.Fatal(err)
			}
			if !strings.Contains(help.String(), "Example") ||
				strings.Count(help.String(), "$VARVE_") < len(command.Flags) {
				t.Errorf("the help of%s lacks an example or a variable:\n%s", name, &help)
			}
		}
	}
	walk("", commands())
}

func TestMistakesFailWithOneLine(t *testing.T) {
	// A listener that hangs up at once stands for an address where no broker is.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for conn, err := listener.Accept(); !errors.Is(err, net.ErrClosed); conn, err = listener.Accept() {
			if err == nil {
				conn.Close()
			}
		}
	}()
	defer func() { listener.Close(); <-closed }()
	t.Setenv("VARVE_BROKERS", listener.Addr().String())

	for line, want := range map[string]string{
		"topci list --json":               `unknown command "topci"`,
		"topic lsit":                      "'varve topic' has create, list",
		"topic list --jsno":               "unknown flag --jsno; see 'varve topic list --help'",
		"topic list -x":                   "unknown flag -x;",
		"topic list --bootstrap-server a": "write --brokers",
		"consume --topic a":               "write 'varve consume TOPIC'",
		"consume a --from-beginning":      "reads from the start",
		"produce a --json":                "write --format json",
		"topic create":                    "write 'varve topic create TOPIC'",
		"topic create a b":                `unexpected "b"`,
		"topic create a --partitions":     "needs an argument",
		"topic list --timeout 5":          "has no unit",
		"topic list --brokers 9092":       "write it like localhost:9092",
		"topic list --brokers http://x/":  "not a broker address",
		"consume a --format xml":          "use text or json",
		"topic list":                      "no Kafka broker answers at " + listener.Addr().String(),
	} {
		var output strings.Builder
		err := Run(t.Context(), strings.Fields(line), nil, &output, &output)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") ||
			output.Len() > 0 {
			t.Errorf("varve %s: got %v and output %q, want only an error with %q", line, err, &output, want)
		}
	}
}
