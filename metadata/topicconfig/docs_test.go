package topicconfig

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/doctest"
)

func TestManualListsEverySetting(t *testing.T) {
	for section, support := range map[string]Support{"honoured": Honoured, "no effect": NoEffect, "refused": Refused} {
		var table strings.Builder
		table.WriteString("| Setting | Default | Values | Notes |\n| --- | --- | --- | --- |\n")
		for _, s := range settings {
			if s.Support != support {
				continue
			}
			shown, legal := "`"+s.Default+"`", s.values.description
			if s.Default == "" {
				shown = "empty"
			}
			if support == Refused {
				legal = "the default"
			}
			fmt.Fprintf(&table, "| `%s` | %s | %s | %s |\n", s.Name, shown, legal, s.Doc)
		}
		doctest.Section(t, "../../docs/reference/topics.md", section, table.String())
	}
}
