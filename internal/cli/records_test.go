package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

func TestLinesComeBackInEveryCodec(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	var lines strings.Builder
	for i := range 60_000 { // Several batches and chunks.
		fmt.Fprintf(&lines, "line %d \xff%s\n", i, strings.Repeat("x", i%100))
	}
	file := filepath.Join(t.TempDir(), "lines")
	if err := os.WriteFile(file, []byte(lines.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		term.do("topic create -p 1 " + codec)
		term.do("produce " + codec + " " + file + " --create --compression " + codec)
		if got := term.do("consume " + codec); got != lines.String() {
			t.Errorf("%s: %d bytes came back for %d", codec, len(got), lines.Len())
		}
	}
}

func TestJSONCopiesATopic(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.pipe(`{"key":"k","value":{"total":12},"timestamp":1772353800000,"headers":{"h":null}}`+"\r\n"+
		`{"value_base64":"/w==","timestamp":1772353700000}`,
		"produce first --create -p 0 --format json --header via=cli")
	term.pipe(term.do("consume first --json"), "produce second --create -p 0 --format json")
	term.prints("consume second --format json", `
		{"topic":"second","partition":0,"offset":0,"timestamp":1772353800000,"key":"k",`+
		`"value":"{\"total\":12}","headers":[{"key":"h","value":null},{"key":"via","value":"cli"}]}
		{"topic":"second","partition":0,"offset":1,"timestamp":1772353700000,"key":null,`+
		`"value_base64":"/w==","headers":[{"key":"via","value":"cli"}]}`)
}

func TestKeysGoWhereOtherClientsPutThem(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create keyed -p 5")
	var input strings.Builder
	want := make([]string, 5)
	var partitioner kafka.Murmur2Balancer // It is the Java client's, and not the one that the command uses.
	for i := range 40 {
		key := strings.Repeat("é", i%4) + fmt.Sprint(i%13)
		if i == 0 {
			key = "" // An empty key is hashed too, unlike a missing one.
		}
		fmt.Fprintf(&input, "%s\t%d\n", key, i)
		want[partitioner.Balance(kafka.Message{Key: []byte(key)}, 0, 1, 2, 3, 4)] += fmt.Sprintf("%s=%d\n", key, i)
	}
	term.pipe(input.String(), `produce keyed --key-separator \t`)
	for p, lines := range want {
		term.prints(fmt.Sprintf("consume keyed --key-separator = --partition %d", p), lines)
	}
}

func TestConsumeFromAPlace(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create days -p 1")
	term.prints("consume days", "")
	var input strings.Builder
	for day := 1; day <= 5; day++ {
		fmt.Fprintf(&input, `{"value":%d,"timestamp":"2026-03-0%d"}`+"\n", day, day)
	}
	term.pipe(input.String(), "produce days --format json")
	for flags, want := range map[string]string{
		"--offset 3": "4 5", "--offset 5": "", "--offset -2": "4 5", "--offset -99": "1 2 3 4 5",
		"--offset 1 -n 2":         "2 3",
		"--from 2026-03-02T12:00": "3 4 5", "--from 2026-04-01": "", "--from 1772409600000 --limit 1 --follow": "2",
	} {
		term.prints("consume days "+flags, want)
	}
	term.fails("", "consume days --offset 6", "ends at offset 5")
	term.fails("", "consume days --from 3", "--offset")
	term.fails("", "consume days --from start --offset 1", "keep one")
	term.fails("", "consume days --partition 1", "no partition 1")
}

func TestTypedLinesReachAFollowerAtOnce(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create chat -p 3")
	follower := term.start("consume chat --follow")
	keyboard, typist := io.Pipe()
	done := make(chan error)
	go func() { done <- term.run(t.Context(), "produce chat", keyboard, io.Discard) }()
	for _, word := range []string{"hello", "again"} {
		_, _ = fmt.Fprintln(typist, word) // A failure shows in done.
		brokertest.Eventually(term.t, word, func() bool { return slices.Contains(follower.words(), word) })
	}
	typist.Close()
	if err := <-done; err != nil {
		t.Error(err)
	}
}

func TestProduceStopsAtABadLine(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create small -p 1 --config max.message.bytes=1kB")
	term.fails(
		"{\"value\":1}\n\n{oops}\n{\"value\":2}\n",
		"produce small --format json",
		"line 3",
		"after producing 1 record)",
	)
	fitting := strings.Repeat(strings.Repeat("x", 300)+"\n", 20)
	term.fails(
		fitting+strings.Repeat("y", 2000)+"\nz\n",
		"produce small",
		"line 21",
		"max.message.bytes",
		"after producing 20 records",
	)
	term.prints("consume small", "1\n"+fitting)

	term.do("topic create table --config cleanup.policy=compact")
	term.fails("no key\n", "produce table", "line 1")
}

func TestAPipeSurvivesCrashesWithoutLossOrRepeats(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create stream -p 1")
	follower := term.start("consume stream --follow")
	input, feed := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := term.run(t.Context(), "produce stream", input, io.Discard)
		input.CloseWithError(err)
		done <- err
	}()
	var want []string
	broker := term.broker
	for pass := range 3 {
		for i := range 20_000 {
			want = append(want, fmt.Sprintf("%d-%d", pass, i))
			_, _ = fmt.Fprintln(feed, want[len(want)-1]) // A failure shows in done.
			if pass > 0 && i == 10_000 {                 // With batches in flight.
				broker.Crash()
				broker = broker.Restart()
			}
		}
		brokertest.Eventually(
			t,
			"the follower to catch up",
			func() bool { return len(done) > 0 || len(follower.words()) >= len(want) },
		)
	}
	feed.Close()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	follower.interrupt()
	if got := follower.words(); !slices.Equal(got, want) {
		t.Errorf("followed %d lines, want the %d that were sent, in order", len(got), len(want))
	}
}

func TestCommandsOutliveTheBrokerThatTheyWereGiven(t *testing.T) {
	ca := certtest.NewAuthority(t)
	cluster := brokertest.NewCluster(
		t,
		brokertest.Secured("SSL", ca.Issue(t, "broker")),
		func(c *broker.Config) { c.Security.ACLs = false },
	)
	t.Setenv("VARVE_TLS_CA", ca.CertFile)
	doomed := terminal{t, cluster.Start()}
	doomed.do("topic create stream -p 1") // Its first leader is the only broker.
	survivor := terminal{t, cluster.Start()}
	brokertest.Eventually(
		t,
		"two brokers",
		func() bool { return len(decoded[client.Cluster](doomed, "cluster describe").Brokers) == 2 },
	)

	followers := []*running{doomed.start("consume stream --follow"), doomed.start("consume stream --follow --group g")}
	await := func(word string) {
		for _, follower := range followers {
			brokertest.Eventually(t, word, func() bool { return slices.Contains(follower.words(), word) })
		}
	}
	survivor.pipe("before", "produce stream")
	await("before")
	doomed.broker.Crash()
	survivor.pipe("after", "produce stream")
	await("after")
}
