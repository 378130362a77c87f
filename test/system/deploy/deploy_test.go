//go:build integration

// Package deploy_test tries what Varve ships for deployment, as far as that can be done with no container engine. It
// reads the real files, and runs their programs as local processes with only addresses and paths changed. It needs
// Linux, where all of 127.0.0.0/8 is loopback.
package deploy_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

// shipped returns the path of a file of the repository.
func shipped(t *testing.T, path string) string { return filepath.Join(harness.Checkout(t), path) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

// attempt runs a program outside the checkout, with variables beside the harness's own.
func attempt(t *testing.T, variables []string, program string, args ...string) (stdout string, err error) {
	t.Helper()
	var remarks strings.Builder
	cmd := harness.Command(t.Context(), harness.Program(t, program), args...)
	cmd.Dir, cmd.Env, cmd.Stderr = os.TempDir(), append(harness.Env(), variables...), &remarks
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", filepath.Base(program), err, output, &remarks)
	}
	return string(output), err
}

func run(t *testing.T, variables []string, program string, args ...string) string {
	t.Helper()
	stdout, err := attempt(t, variables, program, args...)
	check(t, err)
	return stdout
}

func mentions(t *testing.T, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(text), part) {
			t.Errorf("want %q in:\n%v", part, text)
		}
	}
}

var (
	subnet            = fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(250))
	hostCount, topics atomic.Int32
)

// newIP returns a loopback address for one container, on which it can have its real ports.
func newIP() string { return subnet + strconv.Itoa(int(hostCount.Add(1))) }

// asName replaces 127.0.0.1 with localhost, because brokers can share an address only if it has a host name.
func asName(addr string) string { return strings.Replace(addr, "127.0.0.1:", "localhost:", 1) }

func newClient(t *testing.T, addr string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(addr), kgo.MetadataMinAge(50 * time.Millisecond), kgo.AlwaysRetryEOF(),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, options...)...)
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

// consoleStatus asks the console at url for its first page, as a browser that knows it as host would.
func consoleStatus(t *testing.T, url, host string) string {
	t.Helper()
	return run(t, nil, "curl", "-sS", "--noproxy", "*", "--output", os.DevNull, "--write-out", "%{http_code}",
		"--header", "Host: "+host+":9180", url)
}

// consoleAnswersTo checks that the console at url answers to these names, and not to a stranger's.
func consoleAnswersTo(t *testing.T, url string, hosts ...string) {
	t.Helper()
	for _, host := range hosts {
		if status := consoleStatus(t, url, host); status != "200" {
			t.Errorf("the console answers %s as %s", status, host)
		}
	}
	if status := consoleStatus(t, url, "stranger.example"); status != "421" {
		t.Errorf("the console answers %s to a stranger's name", status)
	}
}

// passRecords writes a record to each partition of a new topic, and reads them back. The cluster must have that many
// brokers, and tell the client of no address but addr.
func passRecords(t *testing.T, addr string, brokers int, options ...kgo.Opt) (topic string) {
	t.Helper()
	return passRecordsVia(t, addr, brokers, func(told string) bool { return strings.EqualFold(told, addr) }, options...)
}

// passRecordsVia is passRecords for a cluster that may tell the client of any address that is allowed. No two brokers
// may be listed with the same string, on which librdkafka stalls.
func passRecordsVia(t *testing.T, addr string, brokers int, allowed func(string) bool, options ...kgo.Opt) string {
	t.Helper()
	const partitions = 6
	ctx, topic := harness.Context(t), fmt.Sprint("records-", topics.Add(1))
	producer := newClient(t, addr, append(slices.Clip(options), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	defer producer.Close()
	admin := kadm.NewClient(producer)
	var listed kadm.BrokerDetails
	harness.Eventually(t, fmt.Sprint(brokers, " brokers at ", addr), func() bool {
		var err error
		listed, err = admin.ListBrokers(ctx)
		check(t, err)
		return len(listed) == brokers
	})
	seen := map[string]bool{}
	for _, broker := range listed {
		told := net.JoinHostPort(broker.Host, fmt.Sprint(broker.Port))
		if !allowed(told) || seen[told] {
			t.Fatalf("a client of %s is sent to %s, after %v", addr, told, seen)
		}
		seen[told] = true
	}
	_, err := admin.CreateTopic(ctx, partitions, 1, nil, topic)
	check(t, err)
	var sent []*kgo.Record
	var want, got []string
	for partition := range int32(partitions) {
		want = append(want, fmt.Sprint("for partition ", partition))
		sent = append(sent, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(want[partition])})
	}
	check(t, producer.ProduceSync(ctx, sent...).FirstErr())

	consumer := newClient(
		t,
		addr,
		append(slices.Clip(options), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))...)
	defer consumer.Close()
	for len(got) < len(want) {
		fetches := consumer.PollFetches(ctx)
		check(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("read %q through %s, want %q", got, addr, want)
	}
	return topic
}
