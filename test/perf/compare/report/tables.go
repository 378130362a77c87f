package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

var sideOrder = slices.Concat([]Side{StandIn, Tenfold, NoZones}, libraries, []Side{Varve, Kafka})

var costColumns = []struct {
	heading string
	metric  Metric
}{
	{"GB", Gigabytes},
	{"Brokers", BrokerCPU},
	{"JIT", CompilerCPU},
	{"Postgres", PostgresCPU},
	{"MinIO", MinIOCPU},
	{"Client", ClientCPU},
	{"Harness", HarnessCPU},
	{"Peak MiB", PeakMiB},
	{"PUTs", Puts},
	{"GETs", Gets},
	{"Commits", Commits},
	{"WAL MiB", WALMiB},
}

// table is a heading and the rows below it.
type table [][]string

// markdown returns nothing for a table that has only its heading.
func (t table) markdown() string {
	if len(t) == 1 {
		return ""
	}
	rule := slices.Repeat([]string{"---"}, len(t[0]))
	var text strings.Builder
	for _, cells := range slices.Insert(slices.Clone(t), 1, rule) {
		text.WriteString("| " + strings.Join(cells, " | ") + " |\n")
	}
	return text.String()
}

func (t table) plain() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range t {
		_, _ = fmt.Fprintln(columns, strings.NewReplacer("`", "", "**", "").Replace(strings.Join(cells, "\t")))
	}
	_ = columns.Flush()
	return text.String()
}

// Sections returns the generated parts of the page, by their names there. What is not measured is left out.
func (r Results) Sections() map[string]string {
	parts := map[string]string{
		"machine": r.origins(), "memory": r.memory(), "costs": r.costs(rowNames()).markdown(),
		"prices": priceTable().markdown(), "bill": r.bill().markdown(), "postgres": r.postgresLimits().markdown(),
		"libraries": r.libraryTable(Ways...).markdown(), "steady": r.steadyTable(SteadyLoads...).markdown(),
		"items": r.items().markdown(), "cheaper": r.whereKafkaIsCheaper().markdown(),
	}
	for _, s := range sections {
		parts[s.name] = r.tableOf(s.lines).markdown()
	}
	for _, b := range Benchmarks {
		parts[b.section] += b.markdown(r)
	}
	return parts
}

// tableOf returns those of the lines that are measured.
func (r Results) tableOf(lines []line) table {
	t := table{{"Row", "Work", "Runs", "Varve", "Beside", "Ratio", "Target", "Result"}}
	if slices.ContainsFunc(lines, func(l line) bool { return l.beside.side == Kafka }) {
		t[0][4] = "Kafka"
	}
	for _, l := range lines {
		if own, _ := l.samples(r); len(own) > 0 {
			t = append(t, l.cells(r))
		}
	}
	return t
}

func linesOf(row string) (lines []line) {
	for _, s := range sections {
		lines = append(lines, s.lines...)
	}
	for _, b := range Benchmarks {
		lines = append(lines, b.lines()...)
	}
	return slices.DeleteFunc(lines, func(l line) bool { return l.row != row })
}

// Text returns one row's figures and costs, for a terminal.
func (r Results) Text(row string) string {
	ways := slices.DeleteFunc(slices.Clone(Ways), func(w Way) bool { return w.Row != row })
	steady := slices.DeleteFunc(slices.Clone(SteadyLoads), func(l SteadyLoad) bool { return l.Row != row })
	var text strings.Builder
	for _, t := range []table{
		r.tableOf(linesOf(row)), r.libraryTable(ways...), r.steadyTable(steady...), r.costs([]string{row}),
	} {
		if len(t) > 1 {
			text.WriteString(t.plain())
		}
	}
	return text.String()
}

// Unmeasured returns the lines of a row that lack a figure, other than one of the sides that were left out.
func (r Results) Unmeasured(row string, leftOut ...Side) (works []string) {
	lacks := func(f figure) bool {
		return f != figure{} && !slices.Contains(leftOut, f.side) && len(r.samples(row, f.side, f.metric)) == 0
	}
	for _, l := range linesOf(row) {
		if lacks(l.own) || lacks(l.beside) {
			works = append(works, l.work)
		}
	}
	return works
}

// rowNames returns the rows of the comparison.
func rowNames() (names []string) {
	for _, s := range sections {
		for _, l := range s.lines {
			if !slices.Contains(names, l.row) {
				names = append(names, l.row)
			}
		}
	}
	return append(names, countingRows()...)
}

// costs returns what the runs of some rows cost. Each cell is a median, except that peak memory is the highest.
func (r Results) costs(rows []string) table {
	t := table{{"Row", "Side", "Runs"}}
	for _, column := range costColumns {
		t[0] = append(t[0], column.heading)
	}
	for _, row := range rows {
		for _, side := range sideOrder {
			peaks := r.samples(row, side, PeakMiB)
			if len(peaks) == 0 {
				continue
			}
			cells := []string{"`" + row + "`", string(side), fmt.Sprint(len(peaks))}
			for _, column := range costColumns {
				value := r.median(row, side, column.metric)
				if column.metric == PeakMiB {
					value = slices.Max(peaks)
				}
				cells = append(cells, number(value))
			}
			t = append(t, cells)
		}
	}
	return t
}

func (r Results) memory() string {
	peak, where := 0.0, ""
	for _, row := range rowNames() {
		for _, side := range slices.DeleteFunc(slices.Clone(sideOrder), func(s Side) bool { return s == Kafka }) {
			for _, mebibytes := range r.samples(row, side, PeakMiB) {
				if mebibytes > peak {
					peak, where = mebibytes, row
				}
			}
		}
	}
	if where == "" {
		return ""
	}
	const format = "The most memory that a Varve broker held in any run was %s MiB, in `%s`. " +
		"The target is at most %d MiB: %s.\n"
	return fmt.Sprintf(format, number(peak), where, memoryTargetMiB, verdict(peak <= memoryTargetMiB))
}

// origins says when, with what code and on what the rows were measured. If they differ in that, it names the rows of
// all but the origin that has the most.
func (r Results) origins() string {
	rows := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		row := r[name]
		origin := fmt.Sprintf("on %s, at commit %s, on %s", row.Date, row.Commit, row.Machine)
		rows[origin] = append(rows[origin], "`"+name+"`")
	}
	if len(rows) == 0 {
		return "Nothing is measured.\n"
	}
	origins := slices.Sorted(maps.Keys(rows))
	slices.SortStableFunc(origins, func(a, b string) int { return len(rows[b]) - len(rows[a]) })
	paragraphs := []string{"Measured " + origins[0] + ".\n"}
	for _, origin := range origins[1:] {
		paragraphs = append(paragraphs, "Except "+strings.Join(rows[origin], ", ")+": measured "+origin+".\n")
	}
	return strings.Join(paragraphs, "\n")
}
