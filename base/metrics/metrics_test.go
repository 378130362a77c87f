package metrics_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/testkit/doctest"
	"github.com/varvelog/varve/base/testkit/metricstest"
)

func scrape(t *testing.T, set *metrics.Set) metricstest.Samples {
	t.Helper()
	answer := httptest.NewRecorder()
	set.Handler(slog.New(slog.DiscardHandler)).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	resp := answer.Result()
	defer resp.Body.Close()
	return metricstest.Parse(t, resp)
}

func TestManualListsTheMetrics(t *testing.T) {
	var page strings.Builder
	section := ""
	for _, d := range metrics.New().Definitions() {
		if d.Section != section {
			section = d.Section
			fmt.Fprintf(&page, "\n### %s\n\n| Metric | Type | Meaning |\n| --- | --- | --- |\n", section)
		}
		if len(d.Labels) > 0 {
			d.Name += "{" + strings.Join(d.Labels, ",") + "}"
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s |\n", d.Name, d.Type, d.Help)
	}
	doctest.Section(t, "../../docs/reference/metrics.md", "metrics", page.String())
}

func TestPromisedMetrics(t *testing.T) {
	var lines []string
	for _, d := range metrics.New().Definitions() {
		lines = append(lines, d.Name+" "+d.Type)
		for _, label := range d.Labels {
			lines = append(lines, d.Name+" label "+label)
		}
	}
	doctest.Promised(t, "../../test/release/promised/metrics.txt", lines)
}

func TestTopicsPastTheCapShareASeries(t *testing.T) {
	const name = "varve_topic_produced_bytes_total"
	set := metrics.New()
	for i := range metrics.MaxTopics {
		set.Topics.Of(fmt.Sprint("idle-", i))
		set.Topics.Of(fmt.Sprint("early-", i)).Produced(10, 1)
	}
	if samples := scrape(t, set); len(samples.Select(name)) != metrics.MaxTopics || samples.Sum(name, "topic",
		metrics.Other) != 0 {
		t.Fatalf("%d busy topics have %d series", metrics.MaxTopics, len(samples.Select(name)))
	}
	set.Topics.Of("late-1").Produced(1, 1)
	set.Topics.Of("late-2").Produced(2, 1)
	if other := scrape(t, set).Sum(name, "topic", metrics.Other); other != 3 {
		t.Errorf("past the cap there are %g bytes, want 3", other)
	}

	set.Topics.Retain(func(name string) bool { return name != "early-0" && name != "late-1" })
	set.Topics.Of("late-2").Produced(4, 1)
	set.Topics.Of("new").Produced(8, 1)
	samples := scrape(t, set)
	for topic, want := range map[string]float64{"early-0": 0, "late-2": 0, "new": 8, metrics.Other: 7} {
		if got := samples.Sum(name, "topic", topic); got != want {
			t.Errorf("after deletions, %s has %g bytes, want %g", topic, got, want)
		}
	}
	if got, want := set.Totals().ProducedBytes, int64(10*metrics.MaxTopics+15); got != want {
		t.Errorf("the total is %d, want %d", got, want)
	}
}

func TestTotals(t *testing.T) {
	set := metrics.New()
	set.Topics.Of("a").Produced(100, 2)
	set.Topics.Of("b").Produced(20, 1)
	set.Topics.Of("b").Fetched(7)
	for op, times := range map[metrics.Operation]int{
		metrics.Put: 1, metrics.Get: 2, metrics.List: 3,
		metrics.Delete: 4,
	} {
		for range times {
			set.Bucket.Attempted(op, time.Millisecond, false)
		}
	}
	want := metrics.Totals{
		ProducedBytes: 120, ProducedRecords: 3, FetchedBytes: 7, BucketPuts: 1, BucketGets: 2,
		BucketLists: 3, BucketDeletes: 4,
	}
	if got := set.Totals(); got != want {
		t.Errorf("the totals are %+v, want %+v", got, want)
	}
}

func TestCountingOnHotPathsAllocatesNothing(t *testing.T) {
	set := metrics.New()
	topic, api := set.Topics.Of("orders"), set.Requests.Of("Produce")
	allocations := testing.AllocsPerRun(100, func() {
		topic.Produced(100, 1)
		topic.Fetched(100)
		api.Served(time.Millisecond, "")
		api.Forwarded()
		set.Log.Inline.Committed(100, time.Millisecond)
	})
	if allocations != 0 {
		t.Errorf("counting allocates %g times", allocations)
	}
}
