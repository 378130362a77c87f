package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varvelog/varve/gateway"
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

// listPrices are those of S3 Standard in us-east-1.
var listPrices = prices{Storage: 0.023, Put: 0.005, Get: 0.0004}

type requestLine struct {
	Kind    string
	Counted int64
	// Monthly is Counted at the same pace for a month.
	Monthly, Price, Cost float64
}

type bill struct {
	Prices                   prices
	StoredBytes              int64
	Storage, Requests, Total float64
	Lines                    []requestLine
	Span                     time.Duration
}

// newBill carries the requests from a time until now on for a month, and keeps what is stored as it is.
func newBill(p prices, storedBytes int64, history model.UsageHistory, from, now time.Time) bill {
	if history.Began.After(from) {
		from = history.Began
	}
	b := bill{Prices: p, StoredBytes: storedBytes, Storage: p.Storage * float64(storedBytes) / (1 << 30), Span: max(now.Sub(from), time.Second)}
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

func (v *visit) prices() (prices, error) {
	p := listPrices
	for key, price := range map[string]*float64{"storage": &p.Storage, "put": &p.Put, "get": &p.Get} {
		text := v.text(key)
		if text == "" {
			continue
		}
		parsed, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimPrefix(text, "$")), 64)
		if inRange := parsed >= 0 && parsed <= maxPrice; err != nil || !inRange {
			return p, badInput("The %s price must be a number of dollars from 0 to %d, like 0.023, and “%.80s” is not one.", key, maxPrice, text)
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

func costPage(ctx context.Context, v *visit) (page, error) {
	p, err := v.prices()
	if err != nil {
		return page{}, err
	}
	holdings, err := v.Holdings(ctx)
	if errors.Is(err, gateway.ErrDenied) {
		err = denied("describe the cluster, which its sizes and costs need")
	}
	if err != nil {
		return page{}, err
	}
	from := v.now.Truncate(model.HourlyUsage.Period).Add(-billedHistory)
	history, err := v.Usage(ctx, model.HourlyUsage, from)
	view := struct {
		bill
		Over         string
		Brief, Lists bool
		Objects      int
		Largest      []storedTopic
	}{bill: newBill(p, holdings.Bytes, history, from, v.now), Lists: p == listPrices, Objects: int(holdings.Objects)}
	view.Over, view.Brief = span(view.Span), view.Span < time.Hour

	topics := slices.DeleteFunc(v.Topics(), func(t *model.Topic) bool { return holdings.ByTopic[t.ID] == 0 })
	slices.SortStableFunc(topics, func(a, b *model.Topic) int { return cmp.Compare(holdings.ByTopic[b.ID], holdings.ByTopic[a.ID]) })
	for _, topic := range topics[:min(len(topics), largestTopics)] {
		bytes := holdings.ByTopic[topic.ID]
		view.Largest = append(view.Largest, storedTopic{topic.Name, bytes, percent(bytes, holdings.ByTopic[topics[0].ID]), p.Storage * float64(bytes) / (1 << 30)})
	}
	return page{template: "cost", Title: "Cost", View: view}, err
}
