package cli

import (
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/varvelog/varve/internal/importer"
)

const (
	// On a terminal the line of progress is redrawn. In a log, a new one is added if anything has changed.
	importRedrawEvery = time.Second
	importLogEvery    = 10 * time.Second
)

// importProgress writes an import's remarks and its progress to standard error.
type importProgress struct {
	c        *cli.Context
	verb     string
	terminal bool

	mu       sync.Mutex
	drawn    bool
	last     importer.Progress
	lastAt   time.Time
	lastLine string
}

func newImportProgress(c *cli.Context) *importProgress {
	return &importProgress{c: c, verb: "Copied", terminal: isTerminal(c.App.ErrWriter)}
}

func (p *importProgress) show(now importer.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	every, since := importLogEvery, time.Since(p.lastAt)
	if p.terminal {
		every = importRedrawEvery
	}
	if since < every {
		return
	}
	before, first := p.last, p.lastAt.IsZero()
	if p.last, p.lastAt = now, time.Now(); first {
		return
	}
	line := progressLine(p.verb, before, now, since)
	if p.terminal {
		_, _ = io.WriteString(p.c.App.ErrWriter, clearLine+line)
	} else if line != p.lastLine {
		say(p.c, "%s", line)
	}
	p.drawn, p.lastLine = p.terminal, line
}

func progressLine(verb string, before, now importer.Progress, since time.Duration) string {
	line := fmt.Sprintf("%s %s", verb, sizeText(&now.Bytes))
	if now.Bytes > before.Bytes {
		line += fmt.Sprintf(" at %s/s", sizeText(new(int64(float64(now.Bytes-before.Bytes)/since.Seconds()))))
	}
	if now.Lag == 0 {
		line += "; caught up"
	} else {
		line += fmt.Sprintf("; %s offsets left", humanize.Comma(now.Lag))
	}
	if closed := before.Lag - now.Lag; closed > 0 && now.Lag > 0 {
		line += ", about " + timeText(new(float64(now.Lag)/float64(closed)*since.Seconds()))
	}
	if now.Stopped > 0 {
		line += fmt.Sprintf("; %s stopped", english.Plural(now.Stopped, "partition", ""))
	}
	return line + "."
}

// say prints a line in the place of the line of progress.
func (p *importProgress) say(line string) {
	p.clear()
	p.mu.Lock()
	defer p.mu.Unlock()
	say(p.c, "%s", line)
}

func (p *importProgress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		_, _ = io.WriteString(p.c.App.ErrWriter, clearLine)
	}
	p.drawn = false
}

// sizeText and timeText return "" for nil.
func sizeText(bytes *int64) string {
	if bytes == nil {
		return ""
	}
	return humanize.IBytes(uint64(max(*bytes, 0)))
}

func timeText(seconds *float64) string {
	if seconds == nil {
		return ""
	}
	const longest = 1000 * time.Hour
	return (time.Duration(min(math.Ceil(*seconds), longest.Seconds())) * time.Second).String()
}

func planSummary(plan importer.Plan) string {
	topics, size := 0, "size unknown"
	for _, t := range plan.Topics {
		if t.State == importer.NotStarted || t.State == importer.Importing || t.Offsets > 0 {
			topics++
		}
	}
	if plan.Bytes != nil {
		size = "about " + sizeText(plan.Bytes)
	}
	return fmt.Sprintf("%s (%s), the offsets of %s, %s and %s", english.Plural(topics, "topic", ""), size,
		english.Plural(plan.Groups, "group", ""), english.Plural(plan.ACLs, "ACL", "ACLs"),
		english.Plural(plan.Quotas, "quota", ""))
}

func drawPlan(p *page, plan importer.Plan) {
	p.table("TOPIC", "STATE", "PARTITIONS", "OFFSETS", "SIZE")
	for _, t := range plan.Topics {
		p.row(t.Name, t.State, t.Partitions, t.Offsets, sizeText(t.Bytes))
	}
	p.table(fmt.Sprintf("Would copy %s.", planSummary(plan)))
}

func drawStatus(p *page, status importer.Status) {
	var problems []string
	p.table("TOPIC", "STATE", "LAG", "SIZE LEFT", "OFFSETS/S", "TIME LEFT")
	for _, t := range status.Topics {
		p.row(t.Name, t.State, t.Lag, sizeText(t.LagBytes), int64(math.Round(t.Rate)), timeText(t.SecondsLeft))
		for _, problem := range t.Problems {
			problems = append(problems, t.Name+": "+problem)
		}
	}
	if len(status.Groups) > 0 {
		p.table("GROUP", "BEHIND", "AHEAD", "MEMBERS AT SOURCE", "MEMBERS HERE")
	}
	for _, g := range status.Groups {
		p.row(g.Name, g.Behind, g.Ahead, g.SourceMembers, g.Members)
	}
	drawLines(p, problems)
}

func drawPromotions(p *page, promotions []importer.Promotion) {
	p.table("TOPIC", "PROMOTED", "COPIED UP TO")
	for _, t := range promotions {
		when := "now"
		if t.Already {
			when = "before"
		}
		const most = 12
		ends := joinNumbers(t.Ends[:min(len(t.Ends), most)])
		if len(t.Ends) > most {
			ends += ",..."
		}
		p.row(t.Name, when, ends)
	}
}

func drawVerifications(p *page, results []importer.Verification) {
	var differences []string
	p.table("TOPIC", "SAME", "COMPACTED", "RESULT")
	for _, v := range results {
		result := "equal"
		for _, difference := range v.Differences {
			result, differences = "DIFFERS", append(differences, v.Name+": "+difference)
		}
		p.row(v.Name, v.Records, v.Compacted, result)
	}
	drawLines(p, differences)
}

func drawLines(p *page, lines []string) {
	for i, line := range lines {
		if i == 0 {
			p.table(line)
		} else {
			p.row(line)
		}
	}
}
