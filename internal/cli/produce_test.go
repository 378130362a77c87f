package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

// feed starts a command that reads a pipe. It returns the pipe, and a function that waits for the command's error.
func (term terminal) feed(ctx context.Context, line string) (io.Writer, func() error) {
	input, feed := io.Pipe()
	term.t.Cleanup(func() { feed.Close() })
	done := make(chan error, 1)
	go func() { done <- term.run(ctx, line, input, io.Discard) }()
	return feed, func() error { return <-done }
}

func (term terminal) awaitRecords(topic, want string) {
	term.t.Helper()
	brokertest.Eventually(term.t, want, func() bool { return strings.TrimSpace(term.do("consume "+topic)) == want })
}

func TestARecordMayBeLargeIfItsBatchFitsTheTopic(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	lines := "before\n" + strings.Repeat("x", 5<<20) + "\nafter\n"
	term.do("topic create large --config max.message.bytes=6MiB")
	term.pipe(lines, "produce large")
	term.fails(lines, "produce usual --create", "line 2", "max.message.bytes", "after producing 1 record")
	term.pipe(lines, "produce compressed --create --compression zstd")
	for _, topic := range []string{"large", "compressed"} {
		if got := term.do("consume " + topic); got != lines {
			t.Errorf("%s: %d bytes came back for %d", topic, len(got), len(lines))
		}
	}
}

func TestAWriterWhoMayNotSeeTheSizeLimitStillKeepsToIt(t *testing.T) {
	t.Parallel()
	term := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_PLAINTEXT", nil), withPlainPassword)}
	admin, ada := " --user admin --password "+plainPassword, " --user ada --password hunter2"
	term.pipe("hunter2", "user set ada"+admin)
	term.do("topic create small --config max.message.bytes=4kB" + admin)
	term.do("acl add ada --operation write --topic small" + admin)
	var lines strings.Builder
	for i := range 500 {
		fmt.Fprintf(&lines, "%d-%s\n", i, rand.Text())
	}
	term.fails(lines.String()+strings.Repeat("y", 5000)+"\nz\n", "produce small"+ada,
		"line 501", "max.message.bytes", "after producing 500 records")
	term.prints("consume small"+admin, lines.String())
	term.fails("", "consume small"+ada, "topic authorization failed")
	term.do("acl add ada --operation read --topic small" + admin)
	term.fails("", "consume small --group g"+ada, "group authorization failed")
}

func TestNullsEmptyFieldsAndTimesArriveAsGiven(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	const lines = `{"topic":"t","partition":0,"offset":0,"timestamp":-1,"key":"","value":null,"headers":[]}
{"topic":"t","partition":0,"offset":1,"timestamp":0,"key":null,"value":"","headers":[{"key":"","value":""}]}
{"topic":"t","partition":0,"offset":2,"timestamp":7,"key":"k","value":"v","headers":[{"key":"h","value":null}]}
`
	term.pipe(lines, "produce t --create --format json")
	term.prints("consume t --json", lines)

	// Each line is a batch, so ordinary and huge timestamps take turns in one partition.
	term.do("topic create odd --config message.timestamp.after.max.ms=9223372036854775807")
	var odd strings.Builder
	for i, timestamp := range []int64{1772353800000000, 1772353800000, 1772353800000000123, math.MaxInt64} {
		fmt.Fprintf(&odd, `{"topic":"odd","partition":0,"offset":%d,"timestamp":%d,`, i, timestamp)
		fmt.Fprintf(&odd, `"key":null,"value":"%s","headers":[]}`+"\n", strings.Repeat("x", 600_000))
	}
	term.pipe(odd.String(), "produce odd --format json")
	term.prints("consume odd --json", odd.String())
}

func TestAPipeGrowsTheTopicThatItCreated(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	pipe, _ := term.feed(t.Context(), "produce grown --create --format json")
	for _, partition := range []int{0, 2, 5} {
		_, _ = fmt.Fprintf(pipe, `{"value":%d,"partition":%[1]d}`+"\n", partition)
		brokertest.Eventually(t, "the record", func() bool {
			got, _ := term.try("", fmt.Sprint("consume grown -p ", partition))
			return got == fmt.Sprintln(partition)
		})
	}
}

func TestCtrlCEndsAProducerThatWaitsForInput(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create chat")
	ctx, interrupt := context.WithCancel(t.Context())
	pipe, wait := term.feed(ctx, "produce chat")
	_, _ = fmt.Fprintln(pipe, "hello")
	term.awaitRecords("chat", "hello")
	interrupt()
	if err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCommandsSayWhyTheyGiveUp(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		happen func(terminal)
		says   []string
	}{
		"crash":  {func(term terminal) { term.broker.Crash() }, []string{"gave up after 10s", "connection refused"}},
		"delete": {func(term terminal) { term.do("topic delete t") }, []string{`topic "t" does not exist`}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			term := newTerminal(t)
			term.do("topic create t")
			pipe, producer := term.feed(t.Context(), "produce t --timeout 10s")
			_, _ = fmt.Fprintln(pipe, "first")
			waits := []func() error{producer}
			for _, line := range []string{"consume t -f --timeout 10s", "consume t -f --timeout 10s --group g"} {
				output, done := &running{}, make(chan error, 1)
				go func() { done <- term.run(t.Context(), line, nil, output) }()
				brokertest.Eventually(t, "the record", func() bool { return len(output.words()) == 1 })
				waits = append(waits, func() error { return <-done })
			}
			brokertest.Eventually(t, "the commit", func() bool {
				return strings.Contains(term.do("group describe g --json"), `"committed_offset": 1`)
			})
			tc.happen(term)
			_, _ = fmt.Fprintln(pipe, "second")
			for _, wait := range waits {
				mentions(t, fmt.Sprint(wait()), tc.says...)
			}
		})
	}
}

// A command asks any broker for metadata, so it must not depend on the one that carried out the previous step.
func TestEachStepSeesTheLastOnAnyBroker(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	term := terminal{t, cluster.Start()}
	cluster.Start()
	cluster.Start()
	for i := range 8 {
		topic := fmt.Sprint("t", i)
		term.pipe("one\n", "produce --create "+topic)
		term.prints("consume "+topic, "one")
		term.do("topic alter --partitions 20 " + topic)
		term.pipe("two\n", "produce --partition 19 "+topic)
		term.prints("consume --partition 19 "+topic, "two")
		term.do("topic delete " + topic)
	}
}
