package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

var sideOrder = []Side{Varve, Delayed, Tenfold, Kafka}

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

func (t table) markdown() string {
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

// Sections returns the generated parts of the page, by their names there.
func (r Results) Sections() map[string]string {
	parts := map[string]string{
		"machine": r.machines(), "memory": r.memory(), "costs": r.costs(rowNames()).markdown(),
		"prices": priceTable().markdown(), "bill": r.bill().markdown(), "postgres": r.postgresLimits().markdown(),
	}
	for _, s := range sections {
		t := table{{"Row", "Work", "Varve", s.beside, "Ratio", "Target", "Result"}}
		for _, l := range s.lines {
			t = append(t, l.cells(r))
		}
		parts[s.name] = t.markdown()
	}
	for name, row := range r {
		if len(row.Readings) > 0 {
			parts[name] = row.benchmark()
		}
	}
	return parts
}

// Text returns one row's figures and costs, for a terminal.
func (r Results) Text(row string) string {
	t := table{{"ROW", "WORK", "VARVE", "BESIDE", "RATIO", "TARGET", "RESULT"}}
	for _, s := range sections {
		for _, l := range s.lines {
			if l.row == row {
				t = append(t, l.cells(r))
			}
		}
	}
	return t.plain() + r.costs([]string{row}).plain()
}

// Unmeasured returns the lines of a row that lack a figure.
func (r Results) Unmeasured(row string) (works []string) {
	for _, s := range sections {
		for _, l := range s.lines {
			if own, beside := l.figures(r); l.row == row && (len(own) == 0 || l.beside != "" && len(beside) == 0) {
				works = append(works, l.work)
			}
		}
	}
	return works
}

func rowNames() (names []string) {
	for _, s := range sections {
		for _, l := range s.lines {
			if !slices.Contains(names, l.row) {
				names = append(names, l.row)
			}
		}
	}
	return names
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
				value := r.samples(row, side, column.metric).median()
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
		for _, side := range []Side{Varve, Delayed, Tenfold} {
			for _, mebibytes := range r.samples(row, side, PeakMiB) {
				if mebibytes > peak {
					peak, where = mebibytes, row
				}
			}
		}
	}
	if where == "" {
		return "Memory is not measured.\n"
	}
	const format = "The most memory that a Varve broker held in any run was %s MiB, in `%s`. " +
		"The target is at most %d MiB: %s.\n"
	return fmt.Sprintf(format, number(peak), where, memoryTargetMiB, verdict(peak <= memoryTargetMiB))
}

// machines says when and on what the comparison ran. If it ran on several machines, it names the rows of all but the
// one that has the most.
func (r Results) machines() string {
	rows, dates := map[string][]string{}, map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if row := r[name]; len(row.Sides) > 0 {
			rows[row.Machine] = append(rows[row.Machine], "`"+name+"`")
			dates[row.Machine] = append(dates[row.Machine], row.Date)
		}
	}
	if len(rows) == 0 {
		return "Nothing is measured.\n"
	}
	machines := slices.Sorted(maps.Keys(rows))
	slices.SortStableFunc(machines, func(a, b string) int { return len(rows[b]) - len(rows[a]) })
	var text strings.Builder
	for i, machine := range machines {
		subject := "Measured"
		if i > 0 {
			subject = "The exceptions are " + strings.Join(rows[machine], ", ") + ", measured"
		}
		when := slices.Compact([]string{slices.Min(dates[machine]), slices.Max(dates[machine])})
		fmt.Fprintf(&text, "%s %s on %s.\n", subject, strings.Join(when, " to "), machine)
	}
	return text.String()
}
