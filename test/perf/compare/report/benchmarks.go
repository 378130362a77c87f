package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Reading is one figure that a benchmark outside the comparison printed. Those benchmarks do not write the results
// file, so whoever runs one copies its figures there.
type Reading struct {
	Work   string  `json:"work"`
	Value  float64 `json:"value"`
	Unit   string  `json:"unit,omitempty"`
	Target string  `json:"target,omitempty"`
	Missed bool    `json:"missed,omitempty"`
}

// benchmark returns a table of the row's readings, followed by the machine and the command that gave them.
func (r Row) benchmark() string {
	hasTargets := slices.ContainsFunc(r.Readings, func(reading Reading) bool { return reading.Target != "" })
	t := table{{"Work", "Varve"}}
	if hasTargets {
		t[0] = append(t[0], "Target", "Result")
	}
	for _, reading := range r.Readings {
		cells := []string{reading.Work, strings.TrimSpace(humanize.Commaf(reading.Value) + " " + reading.Unit)}
		switch {
		case reading.Target != "":
			cells = append(cells, reading.Target, verdict(!reading.Missed))
		case hasTargets:
			cells = append(cells, "", "")
		}
		t = append(t, cells)
	}
	return fmt.Sprintf("%s\nMeasured on %s, with:\n\n```sh\n%s\n```\n", t.markdown(), r.Machine, r.Command)
}
