// Package metricstest reads a broker's metrics as Prometheus does.
package metricstest

import (
	"io"
	"net/http"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Samples is one scrape. A histogram is there as its _bucket, _sum and _count series.
type Samples model.Vector

// Scrape reads /metrics from the --http listener at that address.
func Scrape(t testing.TB, address string) Samples {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	return Parse(t, resp)
}

// Parse reads the answer to a scrape.
func Parse(t testing.TB, resp *http.Response) Samples {
	t.Helper()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(resp.Body)
		t.Fatalf("/metrics answers %s: %s", resp.Status, body)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	var samples Samples
	for _, family := range families {
		more, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		if err != nil {
			t.Fatal(err)
		}
		samples = append(samples, more...)
	}
	return samples
}

// Select returns the series of a name that have the labels, which are given as names and values in turn.
func (s Samples) Select(name string, labels ...string) (found Samples) {
	for _, sample := range s {
		matches := string(sample.Metric[model.MetricNameLabel]) == name
		for i := 0; matches && i < len(labels); i += 2 {
			matches = string(sample.Metric[model.LabelName(labels[i])]) == labels[i+1]
		}
		if matches {
			found = append(found, sample)
		}
	}
	return found
}

// Sum adds up the series that Select returns.
func (s Samples) Sum(name string, labels ...string) (sum float64) {
	for _, sample := range s.Select(name, labels...) {
		sum += float64(sample.Value)
	}
	return sum
}
