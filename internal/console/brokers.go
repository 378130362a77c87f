package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

type brokerRow struct {
	model.Broker
	Here       bool
	Partitions int
	// Share is its number of partitions, in percent of the busiest broker's.
	Share float64
	Rates rates
}

type overview struct {
	Brokers                   []brokerRow
	Topics, Partitions, Unled int
	// Zoned says that some broker has a zone.
	Zoned bool
	// Chart is nil for a user who may not see usage.
	Chart *chart
}

func overviewPage(ctx context.Context, req *request) (page, error) {
	var o overview
	led, most := map[int32]int{}, 1
	for _, topic := range req.Topics() {
		o.Topics, o.Partitions = o.Topics+1, o.Partitions+len(topic.Partitions)
		for _, p := range topic.Partitions {
			led[req.NodeOf(p.Leader)]++
		}
	}
	if o.Unled = led[0]; req.SeesSizes() {
		from := chartStart(req.now)
		history, err := req.Usage(ctx, model.RecentUsage, from)
		if err != nil {
			return page{}, err
		}
		o.Chart = newChart(from, history.Periods)
	}
	for _, b := range req.Brokers() {
		most = max(most, led[b.NodeID])
		o.Zoned = o.Zoned || b.Zone != ""
	}
	for _, b := range req.Brokers() {
		row := brokerRow{
			Broker: b, Here: b.NodeID == req.NodeID(), Partitions: led[b.NodeID], Share: percent(led[b.NodeID], most),
		}
		if o.Chart != nil {
			row.Rates = ratesOf(o.Chart.lately[b.NodeID], currentPeriods)
		}
		o.Brokers = append(o.Brokers, row)
	}
	return page{template: "overview", Title: "Brokers", Live: true, View: o}, nil
}

func brokerPage(ctx context.Context, req *request) (page, error) {
	id, err := req.number("id", int64(req.NodeID()))
	if err != nil {
		return page{}, err
	}
	at := slices.IndexFunc(req.Brokers(), func(b model.Broker) bool { return int64(b.NodeID) == id })
	if at < 0 {
		text := fmt.Sprintf("Broker %d is not in the cluster now.", id)
		return page{}, problem{http.StatusNotFound, "No such broker", text, link{"All brokers", "/"}}
	}
	view := struct {
		model.Broker
		Table partitionTable
	}{Broker: req.Brokers()[at], Table: partitionTable{OfBroker: true, Sized: req.SeesSizes()}}
	var rows []partitionRow
	for _, topic := range req.Topics() {
		for _, p := range topic.Partitions {
			if p.Leader == view.Session {
				rows = append(rows, partitionRow{Topic: topic.Name, Partition: p})
			}
		}
	}
	if view.Table.Rows, view.Table.Pager, err = onePage(req, "page", rows); err != nil {
		return page{}, err
	}
	_, err = measure(ctx, req, view.Table.Rows)
	return page{template: "broker", Title: fmt.Sprint("Broker ", id), Live: true, View: view}, err
}
