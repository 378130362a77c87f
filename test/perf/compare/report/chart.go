package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart has no background, so each colour must stand out from white and from near-black.
const (
	inkColour   = "#737d88"
	varveColour = "#1f8fa8"
	kafkaColour = "#c97a1e"
)

const (
	panelWidth, panelHeight = 400, 78
	headerHeight            = 62
	barLeft, barWidth       = 52, 250
	barHeight               = 16
)

// panel is a pair of bars with a scale of their own. It shows Varve with MinIO.
type panel struct {
	title, row string
	metric     Metric
}

var columns = []struct {
	heading string
	panels  []panel
}{
	{"Latency: shorter is better", []panel{
		{"Acknowledgement at 1 MB/s, p50", "latency", AckP50},
		{"A quiet topic beside a bulk producer, p99", "quiet-produce", AckP99},
		{"Acknowledgement at 50 MB/s, with a journal bucket, p50", "journal-bucket", AckP50},
		{"Acknowledgement at 100 MB/s, p50", "heavy-100", AckP50},
	}},
	{"Throughput: longer is better", []panel{
		{"Bulk produce", "produce", Rate},
		{"Reading recent records", "consume", Rate},
		{"Replaying old records", "replay", Rate},
	}},
}

// Chart returns the main rows as an SVG image.
func (r Results) Chart() string {
	var svg drawing
	width, height := panelWidth*len(columns), headerHeight+panelHeight*len(columns[0].panels)
	svg.line(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%s">`, width, height, inkColour)
	svg.WriteString("<title>Varve beside Apache Kafka</title>\n")
	svg.text(0, 14, "", "Three brokers each, Varve's with MinIO. A bar is the median, and its line spans all runs. "+
		"Each pair has its own scale.")
	for x, column := range columns {
		left := float64(x * panelWidth)
		svg.text(left, 44, ` font-size="15" font-weight="bold"`, column.heading)
		for y, p := range column.panels {
			top := float64(headerHeight + y*panelHeight)
			svg.panel(left, top, p, r.samples(p.row, Varve, p.metric), r.samples(p.row, Kafka, p.metric))
		}
	}
	return svg.String() + "</svg>\n"
}

type drawing struct{ strings.Builder }

func (d *drawing) line(format string, args ...any) { _, _ = fmt.Fprintf(d, format+"\n", args...) }

func (d *drawing) text(x, y float64, attributes, text string) {
	d.line(`<text x="%.1f" y="%.1f"%s>%s</text>`, x, y, attributes, html.EscapeString(text))
}

func (d *drawing) panel(left, top float64, p panel, varve, kafka Samples) {
	if len(varve) == 0 || len(kafka) == 0 {
		return
	}
	d.text(left, top+10, ` font-weight="bold"`, p.title)
	// One wild run must not squeeze the bars, so its line is cut at the edge.
	longest := max(min(slices.Max(slices.Concat(varve, kafka)), 2*max(varve.Median(), kafka.Median())), 1e-9)
	x := func(value float64) float64 { return left + barLeft + min(value/longest, 1)*barWidth }
	bar := func(y float64, name, colour string, s Samples) {
		d.text(left, y+13, "", name)
		d.line(`<rect x="%.1f" y="%.1f" width="%.1f" height="%d" fill="%s"/>`,
			x(0), y, max(x(s.Median())-x(0), 1), barHeight, colour)
		d.line(`<path d="M%.1f %.1fH%.1f" stroke="%s" stroke-width="2"/>`,
			x(slices.Min(s)), y+barHeight+2, x(slices.Max(s)), inkColour)
		d.text(x(s.Median())+6, y+13, "", number(s.Median())+" "+p.metric.unit())
	}
	bar(top+17, "Varve", varveColour, varve)
	bar(top+39, "Kafka", kafkaColour, kafka)
}
