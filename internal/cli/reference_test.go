package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/testkit/doctest"
	"github.com/varvelog/varve/internal/broker"
)

const (
	commandsPage      = "../../docs/reference/cli.md"
	configurationPage = "../../docs/reference/configuration.md"
)

var valueName = regexp.MustCompile("`([^`]+)`")

// flagRows returns a row of a Markdown table for each flag.
func flagRows(flags []cli.Flag) (rows []string) {
	for _, flag := range flags {
		described, name := flag.(cli.DocGenerationFlag), flag.Names()[0]
		spelling, meaning := "--"+name, described.GetUsage()
		if match := valueName.FindStringSubmatch(meaning); match != nil {
			spelling += " " + match[1]
		}
		spellings := []string{"`" + spelling + "`"}
		for _, letter := range flag.Names()[1:] {
			spellings = append(spellings, "`-"+letter+"`")
		}
		value := cmp.Or(described.GetDefaultText(), described.GetValue())
		if value == "false" {
			value = ""
		}
		usual := variablePrefix + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		if variables := described.GetEnvVars(); len(variables) > 0 && variables[0] != usual {
			meaning += " (`" + variables[0] + "`)"
		}
		meaning = strings.NewReplacer("|", `\|`, "*", `\*`, `\`, `\\`).Replace(meaning)
		names := strings.Join(spellings, ", ")
		rows = append(rows, fmt.Sprintf("| %s | %s | %s |\n", names, strings.Trim(value, `"`), meaning))
	}
	return rows
}

func flagTable(rows []string) string {
	if len(rows) == 0 {
		return ""
	}
	return "| Flag | Default | Meaning |\n| --- | --- | --- |\n" + strings.Join(rows, "")
}

// Flags that many commands share have a table of their own. Each command then lists whatever those tables lack, so
// that no flag can be left out of the manual.
func TestManualListsEveryFlagOfEveryCommand(t *testing.T) {
	config := broker.Defaults()
	var shared []string
	share := func(page, name string, flags []cli.Flag) {
		rows := flagRows(flags)
		doctest.Section(t, page, name+" flags", flagTable(rows))
		shared = append(shared, rows...)
	}
	share(commandsPage, "connection", connectionFlags(new(30*time.Second)))
	share(configurationPage, "address", addressFlags(&config))
	share(configurationPage, "tuning", tuningFlags(&config))
	share(configurationPage, "topic", topicDefaultFlags(&config))
	share(configurationPage, "log", logFlags(&config))
	share(configurationPage, "console", consoleFlags(&config.Console))
	share(configurationPage, "limit", limitFlags(&config))
	share(configurationPage, "security", securityFlags(&config.Security))
	share(commandsPage, "source", sourceConnectionFlags())
	all := everyCommand()
	share(commandsPage, "acl", slices.DeleteFunc(all["acl add"].Flags, func(f cli.Flag) bool {
		return f.Names()[0] == "json" || slices.Contains(shared, flagRows([]cli.Flag{f})[0])
	}))

	for name, command := range everyCommand() {
		if len(command.Subcommands) > 0 {
			continue
		}
		page := commandsPage
		if name == "serve" || name == "dev" {
			page = configurationPage
		}
		text := fmt.Sprintf("`%s`: %s.\n", strings.TrimSpace("varve "+name+" "+command.ArgsUsage), command.Usage)
		own := slices.DeleteFunc(flagRows(command.Flags), func(row string) bool { return slices.Contains(shared, row) })
		if len(own) > 0 {
			text += "\n" + flagTable(own)
		}
		doctest.Section(t, page, "varve "+name, text)
	}
}
