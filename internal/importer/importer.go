// Package importer copies topics from a Kafka cluster, or from another Varve, with every offset kept. It is the work of
// `varve import`, and docs/format/import.md has what it asks of the brokers.
//
// The package keeps no state. Where a copy ends is where its log ends, and each append is a compare-and-swap on that,
// so any number of importers may run and be killed. The source is only ever read.
//
// Each command has a file: plan.go and start.go, status.go, promote.go and verify.go. All begin with a survey of both
// clusters. The copier decides which partitions to copy next, and its workers move the batches. In this package "here"
// is the Varve that is being filled.
package importer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/varvelog/varve/internal/client"
)

// HeapLimit is the heap size that an importer fits in: the batches in flight, their copies in requests, and garbage.
const HeapLimit = 384 << 20

// Options are what all commands share.
type Options struct {
	Topics Selection
	// Rate is the most bytes a second to read from the source, or 0 for no limit.
	Rate int64
	// These leave out a part of what is copied beside the topics.
	SkipGroups, SkipACLs, SkipQuotas bool
	// Timeout is how long a command that is to end may fail without making progress.
	Timeout time.Duration
	// Notify receives what the user should know that is not a failure. It is called from one goroutine at a time.
	Notify func(message string)
}

// Importer copies from one cluster into another.
type Importer struct {
	Options
	source, here *client.Client
	// control carries the import requests other than appends.
	control *client.Link
	// limiter is nil without a Rate.
	limiter *rate.Limiter

	mu   sync.Mutex
	said map[string]bool
}

// New returns an Importer, which the caller closes. source may be nil if only PromoteAsIs is called.
func New(source, here *client.Client, options Options) (*Importer, error) {
	control, err := here.NewLink()
	if err != nil {
		return nil, err
	}
	im := &Importer{Options: options, source: source, here: here, control: control, said: map[string]bool{}}
	if options.Rate > 0 {
		im.limiter = rate.NewLimiter(rate.Limit(options.Rate), im.fetchLimit())
	}
	return im, nil
}

// Close ends the Importer's own connections.
func (im *Importer) Close() { im.control.Close() }

// fetchLimit is the most that one fetch may ask for. Under a rate it is small, so that the source's load is even.
func (im *Importer) fetchLimit() int {
	if im.Rate == 0 {
		return largestFetch
	}
	return int(min(max(im.Rate/4, 1), largestFetch))
}

// pace waits until the rate allows for bytes that have been read from the source.
func (im *Importer) pace(ctx context.Context, bytes int) error {
	for ; im.limiter != nil && bytes > 0; bytes -= im.limiter.Burst() {
		if err := im.limiter.WaitN(ctx, min(bytes, im.limiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}

func (im *Importer) notef(format string, args ...any) {
	im.mu.Lock()
	defer im.mu.Unlock()
	im.Notify(fmt.Sprintf(format, args...))
}

// unsaid returns those of the notes that it has not been given before, so that a loop does not repeat itself.
func (im *Importer) unsaid(notes ...string) (fresh []string) {
	im.mu.Lock()
	defer im.mu.Unlock()
	for _, note := range notes {
		if !im.said[note] {
			im.said[note] = true
			fresh = append(fresh, note)
		}
	}
	return fresh
}

func (im *Importer) noteOnce(notes ...string) {
	for _, note := range im.unsaid(notes...) {
		im.notef("%s", note)
	}
}

// atSource and atVarve say which cluster an error is from. They return nil for nil.
func atSource(err error) error { return wrap("the source", err) }
func atVarve(err error) error  { return wrap("Varve", err) }

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// some lists the first of many names, for a message of one line.
func some(names []string, separator string) string {
	const most = 20
	if len(names) > most {
		names = append(slices.Clip(names[:most]), fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(names, separator)
}
