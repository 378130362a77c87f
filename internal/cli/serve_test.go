package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/base/testkit/doctest"
)

func TestManualListsTheFlagsOfServe(t *testing.T) {
	var table strings.Builder
	table.WriteString("| Flag | Default | Meaning |\n| --- | --- | --- |\n")
	for _, flag := range serveCommand().Flags {
		described := flag.(cli.DocGenerationFlag)
		value := described.GetDefaultText()
		if value == "" {
			value = described.GetValue()
		}
		fmt.Fprintf(&table, "| `--%s` | %s | %s |\n", flag.Names()[0], strings.Trim(value, `"`), described.GetUsage())
	}
	doctest.Section(t, "../../docs/reference/configuration.md", "serve flags", table.String())
}
