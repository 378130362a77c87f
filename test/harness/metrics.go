package harness

import (
	"bufio"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// Metrics returns the broker's /metrics, each under its name and labels as they are written there.
func (b *Broker) Metrics() map[string]float64 {
	b.t.Helper()
	return scrape(b.t, "http://"+b.HTTPAddr+"/metrics")
}

// Requests returns how many requests of each kind the server has answered, by its own count. The steps of a multipart
// upload are PUTs, as on a bill, and so are copies.
func (m *MinIO) Requests() map[Kind]int {
	m.t.Helper()
	counts := map[Kind]int{}
	for series, value := range scrape(m.t, "http://"+m.Addr+"/minio/metrics/v3/api/requests") {
		labels, counted := strings.CutPrefix(series, `minio_api_requests_total{name="`)
		if !counted {
			continue
		}
		kind := Other
		switch api, _, _ := strings.Cut(labels, `"`); {
		case strings.HasPrefix(api, "PutObject"), strings.HasPrefix(api, "CopyObject"),
			strings.HasSuffix(api, "MultipartUpload"):
			kind = Put
		case api == "GetObject":
			kind = Get
		case strings.HasPrefix(api, "List"):
			kind = List
		case strings.HasPrefix(api, "Delete"):
			kind = Delete
		}
		counts[kind] += int(value)
	}
	return counts
}

// KindOf returns the kind of an S3 request whose path starts with the bucket's name.
func KindOf(r *http.Request) Kind { return classify(r).kind }

func scrape(t testing.TB, url string) map[string]float64 {
	t.Helper()
	// Compressing the answer would be the largest allocation that a small test sees.
	client := &http.Client{
		Timeout:   Timeout,
		Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true},
	}
	response, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	values := map[string]float64{}
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		line := lines.Text()
		last := strings.LastIndexByte(line, ' ')
		if value, err := strconv.ParseFloat(line[last+1:], 64); err == nil && last > 0 && line[0] != '#' {
			values[line[:last]] = value
		}
	}
	if response.StatusCode != http.StatusOK || lines.Err() != nil {
		t.Fatalf("read %s: %s, %v", url, response.Status, lines.Err())
	}
	return values
}
