package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/client"
)

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON", DisableDefaultText: true}
}

func switchFlag(name, usage string, aliases ...string) cli.Flag {
	return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, DisableDefaultText: true}
}

// say reports progress on standard error, which leaves standard output to results.
func say(c *cli.Context, format string, args ...any) {
	_, _ = fmt.Fprintf(c.App.ErrWriter, format+"\n", args...)
}

// show prints result as JSON if --json is set, and otherwise as whatever draw adds to a page.
func show(c *cli.Context, result any, draw func(*page)) error {
	if c.Bool("json") {
		encoder := json.NewEncoder(c.App.Writer)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	var p page
	draw(&p)
	columns := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprint(columns, p.text.String()); err != nil {
		return err
	}
	return columns.Flush()
}

// page is tables of text, one below the other.
type page struct{ text strings.Builder }

// table starts a table below the last.
func (p *page) table(headings ...any) {
	if p.text.Len() > 0 {
		p.text.WriteString("\n")
	}
	p.row(headings...)
}

func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if number, optional := cell.(*int64); optional {
			if cell = ""; number != nil {
				cell = *number
			}
		}
		if texts[i] = client.Printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	p.text.WriteString(strings.Join(texts, "\t") + "\n")
}

func joinNumbers[N int | int32](numbers []N) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",")
}

// withExamples returns a command's description.
func withExamples(text string, examples ...string) string {
	return strings.TrimLeft(text+"\n\nExamples:\n  ", "\n") + strings.Join(examples, "\n  ")
}
