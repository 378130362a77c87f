package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varvelog/varve/gateway/inspect"
	"github.com/varvelog/varve/metadata/model"
)

const (
	month         = 730 * time.Hour
	billedHistory = 24 * time.Hour
	largestTopics = 10
	maxPrice      = 1000
)

// prices are in dollars: for a GiB stored for a month, and for 1,000 requests.
type prices struct{ Storage, Put, Get float64 }

func (p prices) toStore(bytes int64) float64 { return p.Storage * float64(bytes) / (1 << 30) }

// listPrices are those of S3 Standard in us-east-1.
var listPrices = prices{Storage: 0.023, Put: 0.005, Get: 0.0004}

type requestLine struct {
	Kind    string
	Counted int64
	// Monthly is how many requests a month would have at the same pace.
	Monthly, Price, Cost float64
}

type bill struct {
	Prices                   prices
	StoredBytes              int64
	Storage, Requests, Total float64
	Lines                    []requestLine
	Span                     time.Duration
}

// newBill estimates a month's bill. It assumes that requests continue at the pace they had between from and now, and
// that the stored bytes stay as they are.
func newBill(p prices, storedBytes int64, history model.UsageHistory, from, now time.Time) bill {
	if history.Began.After(from) {
		from = history.Began
	}
	b := bill{Prices: p, StoredBytes: storedBytes, Storage: p.toStore(storedBytes)}
	b.Span = max(now.Sub(from), time.Second)
	var sum model.Usage
	for _, period := range history.Periods {
		sum = sum.Plus(period.Usage, 1)
	}
	for _, line := range []requestLine{
		{Kind: "PUT", Counted: sum.Puts, Price: p.Put},
		{Kind: "LIST", Counted: sum.Lists, Price: p.Put},
		{Kind: "GET", Counted: sum.Gets, Price: p.Get},
		{Kind: "DELETE", Counted: sum.Deletes},
	} {
		line.Monthly = float64(line.Counted) * month.Seconds() / b.Span.Seconds()
		line.Cost = line.Monthly / 1000 * line.Price
		b.Lines, b.Requests = append(b.Lines, line), b.Requests+line.Cost
	}
	b.Total = b.Storage + b.Requests
	return b
}

func (req *request) prices() (prices, error) {
	p := listPrices
	for key, price := range map[string]*float64{"storage": &p.Storage, "put": &p.Put, "get": &p.Get} {
		text := req.text(key)
		if text == "" {
			continue
		}
		parsed, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimPrefix(text, "$")), 64)
		if inRange := parsed >= 0 && parsed <= maxPrice; err != nil || !inRange {
			return p, badInput("The %s price must be a number of dollars from 0 to %d, like 0.023, "+
				"and “%.80s” is not one.", key, maxPrice, text)
		}
		*price = parsed
	}
	return p, nil
}

type storedTopic struct {
	Name        string
	Bytes       int64
	Share, Cost float64
}

func costPage(ctx context.Context, req *request) (page, error) {
	p, err := req.prices()
	if err != nil {
		return page{}, err
	}
	stored, err := req.BucketStatistics(ctx)
	if errors.Is(err, inspect.ErrDenied) {
		err = denied("describe the cluster, which its sizes and costs need")
	}
	if err != nil {
		return page{}, err
	}
	from := req.now.Truncate(model.HourlyUsage.Period).Add(-billedHistory)
	history, err := req.Usage(ctx, model.HourlyUsage, from)
	view := struct {
		bill
		Over         string
		Brief, Lists bool
		Objects      int
		Largest      []storedTopic
	}{bill: newBill(p, stored.Bytes, history, from, req.now), Lists: p == listPrices, Objects: int(stored.Objects)}
	view.Over, view.Brief = span(view.Span), view.Span < time.Hour

	topics := slices.DeleteFunc(req.Topics(), func(t *model.Topic) bool { return stored.ByTopic[t.ID] == 0 })
	slices.SortStableFunc(topics, func(a, b *model.Topic) int {
		return cmp.Compare(stored.ByTopic[b.ID], stored.ByTopic[a.ID])
	})
	for _, topic := range topics[:min(len(topics), largestTopics)] {
		bytes := stored.ByTopic[topic.ID]
		share := percent(bytes, stored.ByTopic[topics[0].ID])
		view.Largest = append(view.Largest, storedTopic{topic.Name, bytes, share, p.toStore(bytes)})
	}
	return page{template: "cost", Title: "Cost", View: view}, err
}
