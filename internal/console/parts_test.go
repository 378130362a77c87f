package console

import (
	"context"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/gateway/inspect"
	"github.com/varvelog/varve/metadata/model"
)

func TestFieldsAreLegible(t *testing.T) {
	for _, c := range []struct{ data, kind, shown string }{
		{"", "empty", ""},
		{"one\r\n\ttwo", "text", "one\n\ttwo"},
		{"pay \u202eeulav\a now", "text", "pay ⟨U+202E⟩eulav⟨U+0007⟩ now"},
		{"👩\u200d🔬", "text", "👩\u200d🔬"},
		{"{not json}", "text", "{not json}"},
		{`{"n":1e400,"a\"":[ ],"s":"x:"}`, "JSON", "{\n  \"n\": 1e400,\n  \"a\\\"\": [],\n  \"s\": \"x:\"\n}"},
		{`["` + strings.Repeat("x", 50) + `"]`, "JSON", "[\n  \"" + strings.Repeat("x", 30)},
		{strings.Repeat("世", 20), "text", strings.Repeat("世", 10)},
		{"\xffA", "binary", "00000000  ff 41" + strings.Repeat(" ", 45) + "|.A|\n"},
	} {
		f, shown := fieldOf([]byte(c.data), 32), ""
		for _, p := range f.Pieces() {
			shown += p.Text
		}
		if f.Kind() != c.kind || shown != c.shown {
			t.Errorf("%q is %s %q, want %s %q", c.data, f.Kind(), shown, c.kind, c.shown)
		}
	}
	if kind := fieldOf(nil, 32).Kind(); kind != "null" {
		t.Errorf("nil is %s", kind)
	}
}

func TestTheBillCarriesThePaceOnForAMonth(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	history := model.UsageHistory{Began: now.Add(-2 * time.Hour), Periods: []model.UsagePeriod{
		{NodeID: 1, Usage: model.Usage{Puts: 1000, Gets: 20_000, Deletes: 9000}},
		{NodeID: 2, Usage: model.Usage{Puts: 600, Lists: 400}},
	}}
	// In an hour, 1,000 PUTs and LISTs cost $0.005 and 10,000 GETs $0.004.
	const want = 100*0.023 + 730*(0.005+0.004)
	got := newBill(listPrices, 100<<30, time.Hour, history, now.Add(-billedHistory), now)
	if math.Abs(got.Total-want) > 1e-9 || got.HasJournalBuckets {
		t.Errorf("the bill is %+v, want %v and no journal buckets", got, want)
	}
}

func TestTheBillCountsGarbageAndJournalBuckets(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	history := model.UsageHistory{Began: now.Add(-time.Hour), Periods: []model.UsagePeriod{{Usage: model.Usage{
		PutBytes: 100 << 30, JournalPutBytes: 200 << 30, JournalGetBytes: 10 << 30,
		JournalPuts: 9000, JournalLists: 1000, JournalGets: 2000,
	}}}}
	grace := longestGrace([]model.Broker{
		{Settings: &model.BrokerSettings{GCGrace: 119 * time.Minute}}, {}, {Settings: &model.BrokerSettings{}},
	})
	// With the minute until its checkpoint, each object stays for two hours.
	const storage, requests = 2 * (100*0.023 + 200*0.11), 730 * (10*0.00113 + 2*0.00003 + 200*0.0032 + 10*0.0006)
	got := newBill(listPrices, 0, grace, history, now.Add(-billedHistory), now)
	if math.Abs(got.Storage-storage) > 1e-9 || math.Abs(got.Total-storage-requests) > 1e-9 {
		t.Errorf("the bill is %+v, want %v for storage and %v for requests", got, storage, requests)
	}
}

func TestTheBillPricesBytesAcrossZones(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	history := model.UsageHistory{Began: now.Add(-time.Hour), Periods: []model.UsagePeriod{
		{NodeID: 1, Usage: model.Usage{CrossZoneBrokerBytes: 2 << 30}},
		{NodeID: 2, Usage: model.Usage{CrossZoneBrokerBytes: 1 << 30, CrossZoneClientBytes: 7 << 30}},
	}}
	const want = 730 * 10 * 0.02
	got := newBill(listPrices, 0, time.Hour, history, now.Add(-billedHistory), now)
	if math.Abs(got.CrossZone-want) > 1e-9 || got.Total != got.CrossZone {
		t.Errorf("the bill is %+v, want %v", got, want)
	}
}

func TestTheChartAddsUpBrokers(t *testing.T) {
	from, period := time.Unix(1000, 0), model.RecentUsage.Period
	at := func(node int32, index int, bytes int64) model.UsagePeriod {
		return model.UsagePeriod{
			NodeID: node,
			Starts: from.Add(time.Duration(index) * period),
			Usage:  model.Usage{ProducedBytes: bytes},
		}
	}
	c := newChart(
		from,
		[]model.UsagePeriod{at(1, 0, 1000), at(2, 0, 3000), at(2, chartPeriods-1, 600), at(1, chartPeriods, 1<<30)},
	)
	if c.Points[0].Produced != 2000 || c.Current.Produced != 100 || c.Top != 2048 {
		t.Errorf("it starts at %v, ends at %v and reaches to %v", c.Points[0].Produced, c.Current.Produced, c.Top)
	}
}

func TestAScanOfEndlessGapsStops(t *testing.T) {
	for name, read := range map[string]func(*scan, context.Context, int64, int64) (recordRange, error){
		"forward": (*scan).forward, "backward": (*scan).backward,
	} {
		s := &scan{wanted: rowsPerPage, fetch: func(_ context.Context, offset int64) (inspect.Fetched, error) {
			return inspect.Fetched{Base: offset, Next: offset + 1}, nil
		}}
		page, err := read(s, t.Context(), 0, 1<<40)
		if err != nil || !page.Short || page.Base == page.End || s.fetches > maxFetches {
			t.Errorf("%s gave %+v after %d fetches: %v", name, page, s.fetches, err)
		}
	}
}

func TestParseHost(t *testing.T) {
	for text, want := range map[string]string{
		"Varve.test": "varve.test", "varve.test:443": "varve.test", " https://varve.test/ ": "varve.test",
		"[::1]:80": "::1",
		"":         "", "*": "", "*.varve.test": "", "varve.test/console": "",
	} {
		if got, err := ParseHost(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
}

// goneBrowser counts what it is offered, and takes none of it.
type goneBrowser struct {
	http.ResponseWriter
	offered int
}

func (b *goneBrowser) Write(data []byte) (int, error) {
	b.offered += len(data)
	return 0, http.ErrHandlerTimeout
}

func TestAPageIsNotRenderedAheadOfItsReader(t *testing.T) {
	dense := fieldOf([]byte(strings.Repeat("[", maxIndent)+strings.Repeat("1,", listedBytes)), listedBytes)
	view := &recordsView{PartitionReader: &inspect.PartitionReader{}}
	for range followedRecords {
		view.Page.Records = append(view.Page.Records, shownRecord{Key: dense, Value: dense})
	}
	browser := &goneBrowser{ResponseWriter: httptest.NewRecorder()}
	new(console).write(browser, page{template: "records", View: view})
	if browser.offered == 0 || browser.offered > 1<<20 {
		t.Errorf("%d bytes were rendered for a browser that had gone", browser.offered)
	}
}
