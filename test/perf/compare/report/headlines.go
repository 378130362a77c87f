package report

// headlines are the figures that the README repeats. They include those in which Kafka is furthest ahead.
var headlines = []panel{
	{"Acknowledgement at 1 MB/s, p50", "latency", Delayed, AckP50, "ms"},
	{"Acknowledgement at 1 MB/s, p99", "latency", Delayed, AckP99, "ms"},
	{"Acknowledgement at 100 MB/s, p50", "heavy-latency", Delayed, AckP50, "ms"},
	{"A quiet topic beside a bulk producer, p99", "quiet-produce", Delayed, AckP99, "ms"},
	{"Bulk produce", "produce", Varve, Rate, "MB/s"},
	{"Reading recent records", "consume", Varve, Rate, "MB/s"},
	{"Replaying old records", "replay", Varve, Rate, "MB/s"},
}

// Headlines returns the README's table: the main rows of the comparison, and the bill for the two smaller loads.
func (r Results) Headlines() string {
	t := table{{"Work", "Varve", "Kafka"}}
	for _, h := range headlines {
		varve, kafka := r.samples(h.row, h.side, h.metric), r.samples(h.row, Kafka, h.metric)
		t = append(t, []string{h.title, varve.spread(h.unit), kafka.spread(h.unit)})
	}
	for _, l := range loads[:2] {
		work := "Estimated monthly bill at " + number(l.mbPerSecond) + " MB/s"
		varve := dollars(r.varveCharges(l).total())
		kafka := dollars(r.kafkaCharges(l, false).total())
		tiered := dollars(r.kafkaCharges(l, true).total())
		t = append(t, []string{work, varve, kafka + ", or " + tiered + " with tiered storage"})
	}
	return t.markdown()
}
