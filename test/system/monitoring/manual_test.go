package monitoring_test

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	metricsPage = "../../../docs/reference/metrics.md"
	alertsPage  = "../../../docs/reference/alerts.md"
)

func documented(t *testing.T) map[string]shape {
	t.Helper()
	row := regexp.MustCompile("(?m)^\\| `(varve_\\w+)(\\{.*?\\})?` \\| (\\w+) \\|")
	shapes := map[string]shape{}
	for _, cells := range row.FindAllStringSubmatch(string(read(t, metricsPage)), -1) {
		shapes[cells[1]] = shape{cells[3], slices.Sorted(slices.Values(captures(`(\w+)`, cells[2])))}
	}
	return shapes
}

func TestManualListsWhatBrokersServe(t *testing.T) {
	served := startBusy(t).shapes(t)
	maps.DeleteFunc(served, func(name string, _ shape) bool {
		return strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_")
	})
	if diff := cmp.Diff(documented(t), served); diff != "" {
		t.Errorf("%s differs from the brokers (-page +served):\n%s", metricsPage, diff)
	}
}

func TestManualNamesOnlyRealMetrics(t *testing.T) {
	known := documented(t)
	guides, err := filepath.Glob("../../../docs/how-to/*.md")
	if err != nil || len(guides) == 0 {
		t.Fatalf("found the guides %v and the error %v", guides, err)
	}
	// These have a metric's prefix, but are the network of the Compose set-up, and the key of a zone in a client id.
	known["varve_default"], known["varve_az"] = shape{}, shape{}
	for _, page := range append(guides, alertsPage) {
		for _, name := range captures(`\b(varve_\w+)`, string(read(t, page))) {
			if _, ok := known[name]; !ok {
				t.Errorf("%s names %s, which is no metric", page, name)
			}
		}
	}
}

func TestManualHasASectionForEachAlert(t *testing.T) {
	var want []string
	for _, a := range alerts(t) {
		want = append(want, a.Name+"\n\n**"+a.Labels.Severity)
	}
	lowerSeverities := strings.NewReplacer("**Critical", "**critical", "**Warning", "**warning")
	got := captures(`(?m)^## (.+\n\n\**\w+)`, lowerSeverities.Replace(string(read(t, alertsPage))))
	if diff := cmp.Diff(got, want); diff != "" {
		t.Errorf("the names and severities in %s differ (-page +rules):\n%s", alertsPage, diff)
	}
}

func TestEachAlertHasATest(t *testing.T) {
	firing := captures(`alertname: (\w+)\s+eval_time: \w+\s+exp_alerts:`, string(read(t, shipped+"alerts_test.yml")))
	for _, a := range alerts(t) {
		if !slices.Contains(firing, a.Name) {
			t.Errorf("alerts_test.yml never has %s fire", a.Name)
		}
	}
}
