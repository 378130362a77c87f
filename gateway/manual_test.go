package gateway

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/doctest"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/gateway/wire"
)

func allAPIs() []*api.API { return (&Server{pools: mempool.NewPools()}).newAPIs(nil) }

func TestManualListsEveryAPI(t *testing.T) {
	var table strings.Builder
	table.WriteString("| Key | API | Versions |\n| --- | --- | --- |\n")
	for _, a := range allAPIs() {
		if !wire.IsKafkas(a.Key) {
			continue // docs/format/import.md lists these.
		}
		if known := a.Key.Request().MaxVersion(); a.MaxVersion > known {
			t.Errorf("%s is offered up to version %d, and the codec ends at %d", a.Key.Name(), a.MaxVersion, known)
		}
		versions := "0"
		if a.MaxVersion > 0 {
			versions = fmt.Sprint("0 to ", a.MaxVersion)
		}
		fmt.Fprintf(&table, "| %d | %s | %s |\n", a.Key, a.Key.Name(), versions)
	}
	doctest.Section(t, "../docs/reference/compatibility.md", "apis", table.String())
}

func TestPromisedAPIVersions(t *testing.T) {
	var lines []string
	for _, a := range allAPIs() {
		for version := range a.MaxVersion + 1 {
			lines = append(lines, fmt.Sprintf("%02d %s v%02d", a.Key, wire.NameOf(a.Key), version))
		}
	}
	doctest.Promised(t, "../test/release/promised/apis.txt", lines)
}
