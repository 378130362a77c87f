package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v2"
	"golang.org/x/time/rate"
)

const (
	redrawEvery = 200 * time.Millisecond
	clearLine   = "\r\x1b[K"
)

// meter counts a replay's records, holds them to --rate, and shows progress on a terminal.
type meter struct {
	c        *cli.Context
	progress func() float64
	pace     *rate.Limiter
	visible  bool
	records  int64
	drawnAt  time.Time
}

func newMeter(c *cli.Context, progress func() float64) *meter {
	// Records that go to the terminal would tear the line.
	m := &meter{c: c, progress: progress, visible: isTerminal(c.App.ErrWriter) && (c.IsSet("into") || !isTerminal(c.App.Writer))}
	if perSecond := c.Int("rate"); perSecond > 0 {
		// The burst makes up for sleeps that overshoot.
		m.pace = rate.NewLimiter(rate.Limit(perSecond), max(perSecond/50, 1))
	}
	return m
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// admit waits until the next record is due.
func (m *meter) admit(ctx context.Context) error {
	if m.pace != nil {
		if err := m.pace.Wait(ctx); err != nil {
			return err
		}
	}
	if m.records++; m.visible && time.Since(m.drawnAt) >= redrawEvery {
		_, _ = fmt.Fprintf(m.c.App.ErrWriter, "%s%3.0f%%  %s records", clearLine, 100*m.progress(), humanize.Comma(m.records))
		m.drawnAt = time.Now()
	}
	return nil
}

func (m *meter) finish(complete bool) {
	if m.visible {
		_, _ = io.WriteString(m.c.App.ErrWriter, clearLine)
	}
	if complete {
		say(m.c, "Replayed %s.", english.Plural(int(m.records), "record", ""))
	}
}
