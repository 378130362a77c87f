package console

import (
	"context"
	"math"

	"github.com/varvelog/varve/metadata/model"
)

// stripPartitions is how many of a topic's partitions the list of topics draws.
const stripPartitions = 32

type partitionRow struct {
	Topic string
	model.Partition
	// Node is 0 while it has no leader.
	Node int32
	model.PartitionStatistics
	// Bucket and Hot are the lengths of its bar's parts, in percent.
	Bucket, Hot float64
}

type partitionTable struct {
	Rows  []partitionRow
	Pager pager
	// Sized says that the user may see bytes.
	Sized, OfBroker bool
}

type totals struct{ Offsets, BucketBytes, HotBytes int64 }

func percent[N int | int64](part, whole N) float64 {
	return math.Round(1000*float64(part)/float64(max(whole, 1))) / 10
}

func rowsOf(topic *model.Topic) []partitionRow {
	rows := make([]partitionRow, len(topic.Partitions))
	for i, p := range topic.Partitions {
		rows[i] = partitionRow{Topic: topic.Name, Partition: p}
	}
	return rows
}

// measure fills in the statistics of several lists of partitions with one query, and returns each list's totals.
func measure(ctx context.Context, req *request, lists ...[]partitionRow) ([]totals, error) {
	var partitions []model.Partition
	for _, rows := range lists {
		for _, row := range rows {
			partitions = append(partitions, row.Partition)
		}
	}
	statistics, err := req.PartitionStatistics(ctx, partitions)
	sums := make([]totals, len(lists))
	for i, rows := range lists {
		for j := range rows {
			t := statistics[rows[j].ID]
			rows[j].PartitionStatistics, rows[j].Node = t, req.NodeOf(rows[j].Leader)
			sums[i].Offsets += t.HighWatermark - t.LogStart
			sums[i].BucketBytes += t.BucketBytes
			sums[i].HotBytes += t.HotBytes
		}
		drawBars(rows, req.SeesSizes())
	}
	return sums, err
}

// drawBars scales the rows' bars to the longest. It compares bytes, or offsets for a user who may not see bytes.
func drawBars(rows []partitionRow, inBytes bool) {
	parts := func(t model.PartitionStatistics) (bucket, hot int64) {
		if inBytes {
			return t.BucketBytes, t.HotBytes
		}
		return t.TieredEnd - t.LogStart, t.HighWatermark - t.TieredEnd
	}
	var longest int64
	for _, row := range rows {
		bucket, hot := parts(row.PartitionStatistics)
		longest = max(longest, bucket+hot)
	}
	// A part that is not empty gets at least this length, so that it stays visible. The rest is scaled to leave space
	// for that.
	const least = 1.0
	length := func(part int64) float64 {
		if part == 0 {
			return 0
		}
		return math.Round(10*least+percent(part, longest)*(100-2*least)/10) / 10
	}
	for i, row := range rows {
		bucket, hot := parts(row.PartitionStatistics)
		rows[i].Bucket, rows[i].Hot = length(bucket), length(hot)
	}
}

type topicRow struct {
	Name       string
	Partitions int
	Compacted  bool
	totals
	Strip []partitionRow
}

func topicsPage(ctx context.Context, req *request) (page, error) {
	all := req.Topics()
	view := struct {
		All    int
		Filter string
		Sized  bool
		Rows   []topicRow
		Pager  pager
	}{All: len(all), Filter: req.text("filter"), Sized: req.SeesSizes()}
	shown, pager, err := onePage(req, "page", matching(all, view.Filter, func(t *model.Topic) string { return t.Name }))
	if err != nil {
		return page{}, err
	}
	lists := make([][]partitionRow, len(shown))
	for i, topic := range shown {
		lists[i] = rowsOf(topic)
	}
	sums, err := measure(ctx, req, lists...)
	for i, topic := range shown {
		_, seesSettings := req.Overrides(topic)
		strip := lists[i][:min(len(lists[i]), stripPartitions)]
		compacted := seesSettings && topic.Config.Compact
		view.Rows = append(view.Rows, topicRow{topic.Name, len(topic.Partitions), compacted, sums[i], strip})
	}
	view.Pager = pager
	return page{template: "topics", Title: "Topics", Live: true, View: view}, err
}

func topicPage(ctx context.Context, req *request) (page, error) {
	topic, err := req.Topic(req.text("name"))
	if err != nil {
		return page{}, lookUpFailed(err, "topic", req.text("name"))
	}
	rows := rowsOf(topic)
	sums, err := measure(ctx, req, rows)
	if err != nil {
		return page{}, err
	}
	view := struct {
		Name string
		totals
		Overrides map[string]string
		Table     partitionTable
	}{Name: topic.Name, totals: sums[0], Table: partitionTable{Sized: req.SeesSizes()}}
	view.Overrides, _ = req.Overrides(topic)
	view.Table.Rows, view.Table.Pager, err = onePage(req, "page", rows)
	return page{template: "topic", Title: topic.Name, Live: true, View: view}, err
}
