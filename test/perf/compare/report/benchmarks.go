package report

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Benchmark is a Go benchmark whose figures the page shows.
type Benchmark struct {
	// Name is that of its row. A hyphen and a suffix tell apart rows that run the same function.
	Name string
	// Package is its folder, Time its -benchtime, and Flags any that it defines itself.
	Package, Time string
	Flags         []string
	// Further is set if it is measured only on request.
	Further bool

	// section is the generated part of the page that it goes in, and about is the text above its table.
	section, about string
	// readings are its lines, with no row.
	readings []line
}

// reading is a line for the figure that a sub-benchmark prints with a unit.
func reading(work string, sub Side, unit Metric, g goal) line { return alone("", work, sub, unit, g) }

func (l line) against(sub Side, unit Metric) line {
	l.beside = figure{sub, unit}
	return l
}

func (b Benchmark) lines() []line {
	lines := slices.Clone(b.readings)
	for i := range lines {
		lines[i].row = b.Name
	}
	return lines
}

// Function returns the name of the benchmark's function.
func (b Benchmark) Function() string {
	name, _, _ := strings.Cut(b.Name, "-")
	return "Benchmark" + name
}

// Args returns the arguments of the go command that runs the benchmark from the top of the checkout.
func (b Benchmark) Args() []string {
	return append([]string{
		"test", "-tags", "integration", "./" + b.Package, "-run", "^$", "-bench", "^" + b.Function() + "$",
		"-benchtime", b.Time, "-timeout", "30m",
	}, b.Flags...)
}

func (b Benchmark) markdown(r Results) string {
	figures := r.tableOf(b.lines()).markdown()
	if figures == "" {
		return ""
	}
	return "\n" + b.about + "\n\n" + figures
}

// Commands returns a table that says where each benchmark is, and how long it is run.
func Commands() string {
	t := table{{"Row", "Arguments", "Measured by `-full`"}}
	for _, b := range Benchmarks {
		when := "always"
		if b.Further {
			when = "if `-rows` names it"
		}
		args := append([]string{"./" + b.Package, "-bench", b.Function(), "-benchtime", b.Time}, b.Flags...)
		t = append(t, []string{"`" + b.Name + "`", "`" + strings.Join(args, " ") + "`", when})
	}
	return t.markdown()
}

// resultLine matches a sub-benchmark's name, if any, and what follows the number of iterations.
var resultLine = regexp.MustCompile(`(?m)^Benchmark\w+(?:/(\S+?))?(?:-\d+)?[ \t]+\d+[ \t]+(.*)$`)

// ParseBenchmark returns the figures in the output of go test -bench, with a side for each sub-benchmark.
func ParseBenchmark(output string) (row Row) {
	for _, match := range resultLine.FindAllStringSubmatch(output, -1) {
		side, figures := Varve, Figures{}
		if match[1] != "" {
			side = Side(match[1])
		}
		for pair := range slices.Chunk(strings.Fields(match[2]), 2) {
			if value, err := strconv.ParseFloat(pair[0], 64); err == nil && len(pair) == 2 {
				figures[Metric(pair[1])] = value
			}
		}
		row.Add(side, figures)
	}
	return row
}
