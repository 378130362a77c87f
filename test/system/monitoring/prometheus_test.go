//go:build integration

package monitoring_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

// job is not "varve", since the files must work under any name.
const job = "events"

// grafanaVariables fills in a query as Grafana does with all brokers chosen.
var grafanaVariables = strings.NewReplacer("$job", job, "$instance", ".+", "$__rate_interval", "1m")

func promtool(t *testing.T, stdin []byte, args ...string) {
	t.Helper()
	cmd := harness.Command(harness.Context(t), harness.Program(t, "promtool"), args...)
	cmd.Stdin = bytes.NewReader(stdin)
	if err := harness.RunCommand(cmd); err != nil {
		t.Error(err)
	}
}

// writeYAML writes JSON, which is YAML too.
func writeYAML(t *testing.T, value any) (path string) {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	path = filepath.Join(t.TempDir(), "file.yml")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type object = map[string]any

func TestPromtoolAcceptsTheFiles(t *testing.T) {
	promtool(t, nil, "check", "config", shipped+"prometheus.yml")
	promtool(t, nil, "check", "rules", "--lint-fatal", shipped+"alerts.yml")
	promtool(t, nil, "test", "rules", shipped+"alerts_test.yml")
}

func TestPromtoolParsesTheDashboard(t *testing.T) {
	var rules []object
	for _, q := range dashboardQueries(t) {
		rules = append(
			rules,
			object{
				"record": "panel",
				"expr":   grafanaVariables.Replace(q.expr),
				"labels": object{"title": q.owner + q.caption},
			},
		)
	}
	promtool(t, nil, "check", "rules", writeYAML(t, object{"groups": []object{{"name": "dashboard", "rules": rules}}}))
}

func TestPromtoolAcceptsAScrape(t *testing.T) {
	for _, b := range startBusy(t) {
		promtool(t, exposition(t, b), "check", "metrics")
	}
}

type prometheus struct {
	*harness.Process
	t   *testing.T
	url string
}

// startPrometheus scrapes the brokers, and evaluates the shipped rules, each second.
func startPrometheus(t *testing.T, all brokers) prometheus {
	t.Helper()
	rules, err := filepath.Abs(shipped + "alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	var targets []string
	for _, b := range all {
		targets = append(targets, b.HTTPAddr)
	}
	config := writeYAML(t, object{
		"global":         object{"scrape_interval": "1s", "evaluation_interval": "1s"},
		"rule_files":     []string{rules},
		"scrape_configs": []object{{"job_name": job, "static_configs": []object{{"targets": targets}}}},
	})
	addr := harness.FreeAddr(t)
	p := prometheus{
		t:   t,
		url: "http://" + addr,
		Process: harness.NewProcess(t, "prometheus", harness.Program(t, "prometheus"),
			"--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", addr),
	}
	p.Launch()
	p.WaitUntil("to be ready", func() bool {
		resp, err := http.Get(p.url + "/-/ready")
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusOK
	})
	return p
}

func (p prometheus) ask(path string, data any) {
	p.t.Helper()
	if err := json.Unmarshal(get(p.t, p.url+"/api/v1/"+path), &struct{ Data any }{data}); err != nil {
		p.t.Fatal(err)
	}
}

func (p prometheus) awaitSeries(expr string) {
	p.t.Helper()
	p.WaitUntil("to have a series for "+expr, func() bool {
		var data struct{ Result []any }
		p.ask("query?query="+url.QueryEscape(expr), &data)
		return len(data.Result) > 0
	})
}

func TestPrometheusFillsTheDashboardAndSeesAnOutage(t *testing.T) {
	all := startBusy(t)
	p := startPrometheus(t, all)
	for _, q := range dashboardQueries(t) {
		p.awaitSeries(grafanaVariables.Replace(q.expr))
	}
	// A rule can parse, and still fail on real series, as by a many-to-many match.
	for _, a := range alerts(t) {
		p.ask("query?query="+url.QueryEscape(a.Expr), nil)
	}

	for _, b := range all {
		b.Stop()
	}
	p.awaitSeries(`ALERTS{alertname="VarveNoBrokerReady", job="` + job + `"}`)
	p.awaitSeries(`count(ALERTS{alertname="VarveBrokerDown"}) == 2`)
}
