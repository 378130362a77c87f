package report

import "math"

// headlines are the figures that the README repeats. Each kind of work that is measured beside Kafka has one, whichever
// system is ahead.
var headlines = []panel{
	{"Acknowledgement at 1 MB/s, p50", "latency", AckP50},
	{"Acknowledgement at 1 MB/s, p99", "latency", AckP99},
	{"The same with one broker each, p50", "one-latency", AckP50},
	{"A quiet topic beside a bulk producer, p99", "quiet-produce", AckP99},
	{"A quiet topic beside a replay, p99", "quiet-replay", AckP99},
	{"Acknowledgement at 40 MB/s, p50", "heavy-40", AckP50},
	{"Acknowledgement at 100 MB/s, p50", "heavy-100", AckP50},
	{"Acknowledgement at 50 MB/s with a journal bucket, p50", "journal-bucket", AckP50},
	{"Bulk produce", "produce", Rate},
	{"Reading recent records", "consume", Rate},
	{"Replaying old records", "replay", Rate},
}

// Headlines returns the README's tables: the main rows of the comparison, and the bill.
func (r Results) Headlines() string {
	t := table{{"Work", "Varve with MinIO", "Varve with the stand-in", "Kafka", "Ahead"}}
	for _, h := range headlines {
		varve, standIn := r.samples(h.row, Varve, h.metric), r.samples(h.row, StandIn, h.metric)
		if kafka, unit := r.samples(h.row, Kafka, h.metric), h.metric.unit(); len(varve) > 0 && len(kafka) > 0 {
			t = append(t, []string{
				h.title, varve.spread(unit), standIn.spread(unit), kafka.spread(unit),
				ahead(h.metric, varve.Median(), standIn.Median(), kafka.Median()),
			})
		}
	}
	if bills := r.billHeadlines().markdown(); bills != "" {
		return t.markdown() + "\n" + bills
	}
	return t.markdown()
}

// ahead names the system with the better median. The stand-in's is NaN where it was not measured.
func ahead(metric Metric, withMinIO, withStandIn, kafka float64) string {
	varveWins, standInWins := better(metric, withMinIO, kafka), better(metric, withStandIn, kafka)
	switch {
	case varveWins && (standInWins || math.IsNaN(withStandIn)):
		return "Varve"
	case varveWins:
		return "Varve, only with MinIO"
	case standInWins:
		return "**Kafka**, except with the stand-in"
	case withMinIO == kafka:
		return "neither"
	}
	return "**Kafka**"
}
