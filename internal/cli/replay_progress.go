package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"
	"golang.org/x/time/rate"

	"github.com/varvelog/varve/internal/recovery/replay"
)

const redrawEvery = 200 * time.Millisecond

// replayProgress counts a replay's records, holds them to --rate, and shows how far it is on a terminal.
type replayProgress struct {
	c       *cli.Context
	pace    *rate.Limiter
	visible bool
	records int64
	drawnAt time.Time
}

func newReplayProgress(c *cli.Context) *replayProgress {
	// Records that are printed on the terminal would break up the line of progress.
	visible := isTerminal(c.App.ErrWriter) && (c.IsSet("into") || !isTerminal(c.App.Writer))
	p := &replayProgress{c: c, visible: visible}
	if perSecond := c.Int("rate"); perSecond > 0 {
		// The burst makes up for sleeps that overshoot.
		p.pace = rate.NewLimiter(rate.Limit(perSecond), max(perSecond/50, 1))
	}
	return p
}

// next waits until the next record is due, and counts it.
func (p *replayProgress) next(ctx context.Context, r *replay.Replay) error {
	if p.pace != nil {
		if err := p.pace.Wait(ctx); err != nil {
			return err
		}
	}
	p.records++
	if p.visible && time.Since(p.drawnAt) >= redrawEvery {
		_, _ = fmt.Fprintf(p.c.App.ErrWriter, "%s%3.0f%%  %s records",
			clearLine, 100*r.Progress(), humanize.Comma(p.records))
		p.drawnAt = time.Now()
	}
	return nil
}

// say prints a line in the place of the line of progress, if that has been drawn.
func (p *replayProgress) say(line string) {
	if !p.drawnAt.IsZero() {
		_, _ = io.WriteString(p.c.App.ErrWriter, clearLine)
	}
	say(p.c, "%s", line)
}

func (p *replayProgress) finish(complete bool) {
	if p.visible {
		_, _ = io.WriteString(p.c.App.ErrWriter, clearLine)
	}
	if complete {
		say(p.c, "Replayed %s.", english.Plural(int(p.records), "record", ""))
	}
}
