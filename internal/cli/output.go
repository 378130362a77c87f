package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/varvelog/varve/internal/client"
)

func jsonFlag() cli.Flag { return switchFlag("json", "print JSON") }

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

// row adds a row. An empty cell and a nil *int64 are shown as a dash.
func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if number, optional := cell.(*int64); optional && number == nil {
			cell = ""
		} else if optional {
			cell = *number
		}
		if texts[i] = client.Printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	p.text.WriteString(strings.Join(texts, "\t") + "\n")
}

func joinNumbers[N int | int32 | int64](numbers []N) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",")
}

func offsetRange(first, last int64) string {
	if first == last {
		return fmt.Sprint(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}

// clearLine makes a terminal erase the line of progress.
const clearLine = "\r\x1b[K"

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// withExamples returns a command's description: the text, if there is any, and then the examples.
func withExamples(text string, examples ...string) string {
	return strings.TrimLeft(text+"\n\nExamples:\n  ", "\n") + strings.Join(examples, "\n  ")
}
