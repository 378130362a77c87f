package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/gateway/inspect"
	"github.com/varvelog/varve/metadata/model"
)

const (
	billedHistory   = 24 * time.Hour
	largestTopics   = 10
	heaviestClients = 10
	maxPrice        = 1000
)

func (req *request) prices() (prices, error) {
	p := listPrices
	for key, price := range map[string]*float64{
		"storage": &p.Storage, "put": &p.Put, "get": &p.Get,
		"journal-storage": &p.JournalStorage, "journal-put": &p.JournalPut, "journal-get": &p.JournalGet,
		"journal-upload": &p.JournalUpload, "journal-download": &p.JournalDownload, "cross-zone": &p.CrossZone,
	} {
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

// zoneClient is a client whose bytes cross zones, with what they cost in a month.
type zoneClient struct {
	metrics.ZoneClientBytes
	Cost float64
}

type zoneClients struct {
	Rows   []zoneClient
	Hidden bool
}

// zoneClients returns the clients that account for the most of a bill's traffic across zones.
func (req *request) zoneClients(ctx context.Context, b *bill, from time.Time) (zoneClients, error) {
	clients, err := req.CrossZoneClients(ctx, from, heaviestClients)
	if errors.Is(err, inspect.ErrDenied) {
		return zoneClients{Hidden: true}, nil
	}
	var rows []zoneClient
	for _, c := range clients {
		monthly := b.inTime(c.BetweenBrokers+c.ToBrokers, month)
		rows = append(rows, zoneClient{c, monthly / gibibyte * b.Prices.CrossZone})
	}
	return zoneClients{Rows: rows}, err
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
		Clients      zoneClients
	}{Lists: p == listPrices, Objects: int(stored.Objects)}
	view.bill = newBill(p, stored.Bytes, longestGrace(req.Brokers()), history, from, req.now)
	view.Over, view.Brief = span(view.Span), view.Span < time.Hour
	if err == nil && view.CrossesZones {
		view.Clients, err = req.zoneClients(ctx, &view.bill, from)
	}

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
