package monitoring_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/varvelog/varve/base/testkit/metricstest"
)

// These patterns parse the PromQL that the files use. Any word that they do not know is taken for a metric, so new
// syntax fails the test instead of being skipped.
var (
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring|group_left|group_right) *\(([^)]*)\)`)
	selector = regexp.MustCompile(`\b([a-zA-Z_]\w*)(\{[^}]*\})?( *\()?`)
	matcher  = regexp.MustCompile(`(\w+)(=~|!~|!=|=)"([^"]*)"`)
	window   = regexp.MustCompile(`\[[^\]]*\]`)
	keywords = []string{"and", "or", "unless", "offset", "bool"}
)

// unserved lists the metrics, labels and label values that a query names but no sample has.
func unserved(q query, samples metricstest.Samples) (missing []string) {
	// Prometheus adds these labels, and the metric up.
	labels := map[string]bool{"job": true, "instance": true}
	named := captures(`\{\{ *(?:\$labels\.)?(\w+) *\}\}`, q.caption)
	for _, list := range grouping.FindAllStringSubmatch(q.expr, -1) {
		named = append(named, captures(`(\w+)`, list[1])...)
	}
	selectors := 0
	bare := window.ReplaceAllString(grouping.ReplaceAllString(q.expr, ""), "")
	for _, s := range selector.FindAllStringSubmatch(bare, -1) {
		name, matchers, isCall := s[1], s[2], s[3] != ""
		if isCall || slices.Contains(keywords, name) || name == "up" {
			continue
		}
		selectors++
		var equal []string
		for _, m := range matcher.FindAllStringSubmatch(matchers, -1) {
			named = append(named, m[1])
			if m[2] == "=" && m[1] != "job" {
				equal = append(equal, m[1], m[3])
			}
		}
		found := samples.Select(name, equal...)
		if len(found) == 0 {
			missing = append(missing, fmt.Sprint(name, equal))
		}
		for _, sample := range found {
			for label := range sample.Metric {
				labels[string(label)] = true
			}
		}
	}
	if selectors == 0 {
		return []string{"any metric"}
	}
	return append(missing, slices.DeleteFunc(named, func(label string) bool { return labels[label] })...)
}

func TestBrokersServeWhatTheDashboardAndAlertsName(t *testing.T) {
	samples := startBusy(t).scrape(t)
	queries := dashboardQueries(t)
	for _, a := range alerts(t) {
		queries = append(queries, query{a.Name, a.Expr, a.Annotations.Summary})
	}
	for _, q := range queries {
		if missing := unserved(q, samples); len(missing) > 0 {
			t.Errorf("%s: no broker serves %s, in %s", q.owner, strings.Join(missing, ", "), q.expr)
		}
	}
}

func TestAMisspeltQueryIsCaught(t *testing.T) {
	samples := metricstest.Samples{{Metric: model.Metric{model.MetricNameLabel: "calls_total", "api": "Fetch"}}}
	right := query{
		expr:    `sum by (job, api) (rate(calls_total{job="$job", api="Fetch"}[5m] offset 1h)) > 0 and on (job) up`,
		caption: "{{ $labels.api }} {{instance}} {{ $value }}",
	}
	if missing := unserved(right, samples); len(missing) > 0 {
		t.Errorf("a right query lacks %v", missing)
	}
	for old, misspelt := range map[string]string{
		"calls_total": "call_total", `"Fetch"`: `"fetch"`, `api="`: `apis=~"`, "job, api)": "job, apis)",
		" up": " down", "labels.api": "labels.apis", "{{instance}}": "{{broker}}",
	} {
		wrong := query{
			expr:    strings.Replace(right.expr, old, misspelt, 1),
			caption: strings.Replace(right.caption, old, misspelt, 1),
		}
		if len(unserved(wrong, samples)) == 0 {
			t.Errorf("%s in place of %s passes", misspelt, old)
		}
	}
}
