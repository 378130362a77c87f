package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/doctest"
)

func TestManualListsEveryAPI(t *testing.T) {
	var table strings.Builder
	table.WriteString("| Key | API | Versions |\n| --- | --- | --- |\n")
	for _, a := range slices.SortedFunc(slices.Values(allAPIs()), func(a, b *api) int { return cmp.Compare(a.key, b.key) }) {
		if known := a.key.Request().MaxVersion(); a.maxVersion > known {
			t.Errorf("%s is offered up to version %d, and the codec ends at %d", a.key.Name(), a.maxVersion, known)
		}
		versions := "0"
		if a.maxVersion > 0 {
			versions = fmt.Sprint("0 to ", a.maxVersion)
		}
		fmt.Fprintf(&table, "| %d | %s | %s |\n", a.key, a.key.Name(), versions)
	}
	doctest.Section(t, "../docs/reference/compatibility.md", "apis", table.String())
}

func TestPromisedAPIVersions(t *testing.T) {
	var lines []string
	for _, a := range allAPIs() {
		for version := range a.maxVersion + 1 {
			lines = append(lines, fmt.Sprintf("%02d %s v%02d", a.key, a.key.Name(), version))
		}
	}
	doctest.Promised(t, "../test/release/promised/apis.txt", lines)
}
