package cli

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/testkit/doctest"
	"github.com/varvelog/varve/base/version"
	"github.com/varvelog/varve/internal/bench"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/internal/importer"
	"github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/internal/recovery/restore"
)

const promisedFolder = "../../test/release/promised/"

// everyCommand returns the commands by their whole names, such as "topic list".
func everyCommand() map[string]*cli.Command {
	all := map[string]*cli.Command{}
	var walk func(prefix string, list []*cli.Command)
	walk = func(prefix string, list []*cli.Command) {
		for _, command := range list {
			all[prefix+command.Name] = command
			walk(prefix+command.Name+" ", command.Subcommands)
		}
	}
	list := commands()
	applyConventions(list)
	walk("", list)
	return all
}

func TestPromisedCommandsFlagsAndVariables(t *testing.T) {
	var lines []string
	for name, command := range everyCommand() {
		lines = append(lines, strings.TrimSpace(name+" "+command.ArgsUsage))
		for _, alias := range command.Aliases {
			lines = append(lines, name+" is also "+alias)
		}
		for _, flag := range command.Flags {
			described, value := flag.(cli.DocGenerationFlag), ""
			if described.TakesValue() {
				value = " VALUE"
			}
			long := fmt.Sprintf("%s --%s%s", name, flag.Names()[0], value)
			for _, variable := range described.GetEnvVars() {
				lines = append(lines, long+" is $"+variable)
			}
			for _, alias := range flag.Names()[1:] {
				lines = append(lines, long+" is "+strings.Repeat("-", min(len(alias), 2))+alias)
			}
		}
	}
	doctest.Promised(t, promisedFolder+"commands.txt", lines)
}

// Fields are read from the types, which have those that a healthy cluster leaves
// out. Each command then runs, to show that it prints that type.
func TestPromisedJSON(t *testing.T) {
	source := newTerminal(t)
	source.pipe("v", "produce imported --create")
	url := "file://" + t.TempDir()
	t.Setenv("VARVE_BUCKET", url)
	t.Setenv("VARVE_USER", brokertest.Admin)
	t.Setenv("VARVE_PASSWORD", rights.Password)
	term := terminal{
		t,
		brokertest.Start(
			t,
			brokertest.Secured("SASL_PLAINTEXT", nil),
			func(c *broker.Config) { c.Bucket, c.BucketURL = nil, url },
		),
	}
	t.Setenv("VARVE_BROKERS", term.broker.Addr)
	t.Setenv("VARVE_POSTGRES", term.broker.PostgresURL)
	term.pipe(`{"key":"k","value":"v","headers":[{"key":"h","value":"v"}]}
{"key_base64":"/w==","value_base64":"/w==","headers":[{"key_base64":"/w==","value_base64":"/w=="}]}`,
		"produce t --create --format json")

	var lines, covered []string
	output := func(command, args string) *json.Decoder {
		stdout, _, err := varve(t.Context(), command+" --json "+args)
		if err != nil {
			t.Fatalf("varve %s: %v", command, err)
		}
		covered = append(covered, command)
		return json.NewDecoder(strings.NewReader(stdout))
	}
	prints := func(command, args string, result any) {
		decoder := output(command, args)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(result); err != nil {
			t.Errorf("varve %s is promised to print a %T: %v", command, result, err)
		}
		lines = append(lines, fieldsOfType(command+" $", reflect.TypeOf(result).Elem())...)
	}
	printsRecords := func(command string) {
		for decoder := output(command, "t"); decoder.More(); {
			var record any
			if err := decoder.Decode(&record); err != nil {
				t.Fatal(err)
			}
			lines = append(lines, fieldsOfValue(command+" $", record)...)
		}
	}
	prints("version", "", new(version.Build))
	prints("cluster describe", "", new(client.Cluster))
	prints("topic list", "", new([]client.TopicSummary))
	prints("topic describe", "t", new(client.Topic))
	prints("group reset-offsets", "g --create --topic t --to start", new([]client.Move))
	prints("group list", "", new([]client.GroupSummary))
	prints("group describe", "g", new(client.Group))
	prints("user list", "", new([]client.User))
	prints("acl add", "alice --operation read --topic t", new([]client.ACL))
	prints("acl list", "", new([]client.ACL))
	prints("acl delete", "alice --operation read --topic t", new([]client.ACL))
	prints("bench", "--records 10 --partitions 1", new(bench.Result))
	from := "--from " + source.broker.Addr
	prints("import start", from+" --once", new(importer.Plan))
	prints("import status", from, new(importer.Status))
	prints("import verify", from, new([]importer.Verification))
	prints("import promote", from+" --quiet-for 0s", new([]importer.Promotion))
	printsRecords("consume")
	term.broker.Stop()
	printsRecords("replay")
	prints("check", "", new(check.Report))
	prints("restore", "--dry-run --postgres=", new(restore.Report))

	for name, command := range everyCommand() {
		if slices.ContainsFunc(command.Flags, func(f cli.Flag) bool { return f.Names()[0] == "json" }) &&
			!slices.Contains(covered, name) {
			t.Errorf("varve %s has --json, so list it in this test", name)
		}
	}
	doctest.Promised(t, promisedFolder+"json.txt", lines)
}

// fieldsOfType gives the path and the JSON type of everything in a value of type t.
func fieldsOfType(path string, t reflect.Type) []string {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		lines := fieldsOfType(path, t.Elem())
		lines[0] += " or null"
		return lines
	case kind == reflect.String || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case kind == reflect.Bool:
		return []string{path + " boolean"}
	case kind == reflect.Slice:
		return append([]string{path + " array"}, fieldsOfType(path+"[]", t.Elem())...)
	case kind == reflect.Map:
		return append([]string{path + " object"}, fieldsOfType(path+".*", t.Elem())...)
	case kind != reflect.Struct:
		return []string{path + " number"}
	}
	lines := []string{path + " object"}
	for _, field := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && !field.Anonymous &&
			name != "-" {
			inner := fieldsOfType(path+"."+cmp.Or(name, field.Name), field.Type)
			if strings.Contains(options, "omit") {
				inner[0] = strings.TrimSuffix(inner[0], " or null") + ", may be absent"
			}
			lines = append(lines, inner...)
		}
	}
	return lines
}

// fieldsOfValue is fieldsOfType for decoded JSON.
func fieldsOfValue(path string, value any) (lines []string) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			lines = append(lines, fieldsOfValue(path+"."+name, field)...)
		}
		return append(lines, path+" object")
	case []any:
		for _, element := range value {
			lines = append(lines, fieldsOfValue(path+"[]", element)...)
		}
		return append(lines, path+" array")
	case nil:
		return []string{path + " null"}
	}
	return fieldsOfType(path, reflect.TypeOf(value))
}
