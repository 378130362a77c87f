//go:build integration

package streams

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

const (
	vocabulary   = 23
	linePeriod   = 50 * time.Millisecond
	beyondWindow = 2 * time.Minute
)

// text is the application's input, and a model of the output that it calls for.
type text struct {
	t      *testing.T
	client *kgo.Client

	lines    []time.Time // when each was written
	withheld []int       // lines whose authors have not been sent
	counts   map[string]int
	quotes   map[string]string // by line id
}

func newText(t *testing.T, client *kgo.Client) *text {
	return &text{t: t, client: client, counts: map[string]int{}, quotes: map[string]string{}}
}

func wordsOf(line int) []string {
	var words []string
	for _, n := range []int{line, line * line, line / 3} {
		words = append(words, fmt.Sprint("word", n%vocabulary))
	}
	return words
}

// write adds lines in the background. The model must not be read until stop has returned.
func (x *text) write() (stop func()) {
	ctx, cancel := context.WithCancel(x.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(linePeriod):
				x.addLine()
			}
		}
	})
	x.t.Cleanup(writer.Wait)
	return func() {
		cancel()
		writer.Wait()
		x.flush()
	}
}

// addLine sends a line. The record with its author is sent within the join's window, outside it, or later.
func (x *text) addLine() {
	line := len(x.lines)
	x.lines = append(x.lines, time.Now())
	for _, word := range wordsOf(line) {
		x.counts[word]++
	}
	x.send("lines", line, 0, strings.Join(wordsOf(line), " "))
	switch line % 3 {
	case 0:
		x.addAuthor(line)
	case 1:
		x.send("authors", line, -beyondWindow, "too early")
	default:
		x.withheld = append(x.withheld, line)
	}
}

func (x *text) addAuthor(line int) {
	author := fmt.Sprint("author", line)
	x.quotes[strconv.Itoa(line)] = author + ": " + strings.Join(wordsOf(line), " ")
	x.send("authors", line, -time.Second, author)
}

func (x *text) send(topic string, line int, shift time.Duration, value string) {
	record := &kgo.Record{
		Topic: topic, Key: []byte(strconv.Itoa(line)), Value: []byte(value),
		Timestamp: x.lines[line].Add(shift),
	}
	// No callback is needed, since a lost record shows up as output that never comes.
	x.client.Produce(x.t.Context(), record, nil)
}

func (x *text) flush() {
	if err := x.client.Flush(harness.Context(x.t)); err != nil {
		x.t.Fatalf("send the input: %v", err)
	}
}

// compare fails the test on output that is wrong, and returns an error while some is missing.
func (x *text) compare(counts, quotes []*kgo.Record) error {
	x.t.Helper()
	reached := map[string]int{}
	for _, record := range counts {
		word := string(record.Key)
		reached[word]++
		if string(record.Value) != strconv.Itoa(reached[word]) || reached[word] > x.counts[word] {
			x.t.Fatalf("counts/%d@%d: step %d of %s, which has %d, says %s",
				record.Partition, record.Offset, reached[word], word, x.counts[word], record.Value)
		}
	}
	joined := map[string]bool{}
	for _, record := range quotes {
		id := string(record.Key)
		if joined[id] || string(record.Value) != x.quotes[id] {
			x.t.Fatalf("quotes/%d@%d: line %s gives %q (a repeat: %t), want %q once",
				record.Partition, record.Offset, id, record.Value, joined[id], x.quotes[id])
		}
		joined[id] = true
	}
	if want := len(x.lines) * len(wordsOf(0)); len(counts) < want || len(quotes) < len(x.quotes) {
		return fmt.Errorf("%d of %d counts and %d of %d quotes have come", len(counts), want, len(quotes),
			len(x.quotes))
	}
	return nil
}
