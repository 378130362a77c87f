//go:build integration && linux

package compare

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/harness/kafka"
	"github.com/varvelog/varve/test/perf/compare/report"
)

// environment is what all runs share: one Postgres, and a Kafka whose JVMs stay warm.
type environment struct {
	scale
	t          *testing.T
	postgres   *pgtest.Server
	admin      *pgx.Conn
	kafka      *kafka.Cluster // nil while no row needs one
	kafkaScope *scope
	topics     int
}

func newEnvironment(t *testing.T, s scale) *environment {
	// The private server has a small WAL, so its size is set back to Postgres's own default.
	b := &environment{scale: s, t: t, postgres: pgtest.StartServer(t, map[string]string{"max_wal_size": "1GB"})}
	b.admin = connect(t, b.postgres.URL(t))
	if query[string](t, b.admin, "SELECT current_setting('fsync') || current_setting('synchronous_commit')") != "onon" {
		t.Fatal("Postgres must run with fsync and synchronous_commit on")
	}
	return b
}

func connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(t.Context()) })
	return conn
}

func query[T any](t testing.TB, conn *pgx.Conn, sql string, args ...any) (value T) {
	t.Helper()
	if err := conn.QueryRow(t.Context(), sql, args...).Scan(&value); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}

// keepKafka has a warm Kafka of so many nodes running, or none.
func (b *environment) keepKafka(nodes int) {
	if b.kafka != nil && len(b.kafka.Nodes) != nodes {
		b.kafkaScope.end()
		b.kafka = nil
	}
	if b.kafka != nil || nodes == 0 {
		return
	}
	began := time.Now()
	b.kafkaScope = newScope(b.t)
	b.kafka = kafka.StartCluster(b.kafkaScope, nodes, b.brokerJVM, map[string]string{
		// None of these settings matters while a run is timed. The first two let a deletion finish before the next run.
		"log.segment.delete.delay.ms":      "500",
		"log.initial.task.delay.ms":        "500",
		"group.initial.rebalance.delay.ms": "0",
	})
	if b.kafkaWarmup > 0 {
		b.try(b.t, report.Kafka, nodes, nil, warmUp)
		fmt.Printf("Starting and warming Kafka took %.0f s\n", time.Since(began).Seconds())
	}
}

// warmUp gives the JIT compilers every path that the rows take.
func warmUp(r *trial) {
	topic := r.newTopic(bulkPartitions)
	r.bench(topic, append(bulkFlags(r.bytes), "--consumers", 1)...)
	r.consume(topic)
	r.rehearse(r.newTopic(bulkPartitions))
}

// rehearse sends Kafka small requests until its compilers have little left to do. On few cores a compiler at work would
// be measured as latency, and each new kind of work sets them going again.
func (r *trial) rehearse(topic *topic) {
	const round, quietShare = 2 * time.Second, 0.05
	began := time.Now()
	for busy := 1.0; r.side == report.Kafka && busy > quietShare && time.Since(began) < r.kafkaWarmup; {
		before := r.system.counters()[report.CompilerCPU]
		r.bench(topic, "--rate", quietRate, "--duration", round)
		if busy = (r.system.counters()[report.CompilerCPU] - before) / round.Seconds(); busy <= quietShare {
			fmt.Printf("Kafka's compilers fell quiet after %.0f s\n", time.Since(began).Seconds())
		}
	}
}

// try plays one run, and returns once nothing of it is left that could disturb the next.
func (b *environment) try(t testing.TB, side report.Side, brokers int, results report.Results, play func(*trial)) {
	r := &trial{environment: b, t: newScope(t), side: side, brokers: brokers, results: results}
	play(r)
	r.clear()
	r.t.end()
	b.settle()
}

// settle flushes dirty pages to disk, and gives Kafka's garbage collector and compiler time to finish.
func (b *environment) settle() {
	syscall.Sync()
	if b.kafka == nil || b.kafkaWarmup == 0 {
		return
	}
	const sampleTime, longestWait, quietShare = 200 * time.Millisecond, 3 * time.Second, 0.11
	pids := pidsOf(kafkaSystem{cluster: b.kafka}.processes())
	for began := time.Now(); time.Since(began) < longestWait; {
		before := cpuSeconds(b.t, pids...)
		time.Sleep(sampleTime)
		if cpuSeconds(b.t, pids...)-before <= quietShare*sampleTime.Seconds() {
			return
		}
	}
}

// commit names the code that is measured.
func (b *environment) commit() string {
	git := func(args ...string) string {
		cmd := harness.Command(b.t.Context(), "git", args...)
		cmd.Dir = harness.Checkout(b.t)
		return strings.TrimSpace(string(must.Get(cmd.Output())(b.t)))
	}
	commit := git("rev-parse", "--short", "HEAD")
	if git("status", "--porcelain", "*.go", "*.sql") != "" {
		commit += " with uncommitted changes"
	}
	return commit
}

// machine describes the hardware and the versions.
func (b *environment) machine() string {
	find := func(pattern, text string) string {
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if match == nil {
			return "unknown"
		}
		return match[1]
	}
	version := func(program string) string {
		output, _ := harness.Command(b.t.Context(), program, "--version").CombinedOutput()
		return string(output)
	}
	kibibytes, _ := strconv.ParseFloat(find(`MemTotal:\s*(\d+)`, readFile(b.t, "/proc/meminfo")), 64)
	return fmt.Sprintf(
		"%d cores of %s with %.0f GiB of memory, under Linux, with %s, Postgres %s, MinIO %s, and Kafka %s on Java %s",
		runtime.NumCPU(),
		find(`model name\s*: (.*)`, readFile(b.t, "/proc/cpuinfo")),
		kibibytes/(1<<20),
		strings.Replace(runtime.Version(), "go", "Go ", 1),
		find(`(\S+)`, query[string](b.t, b.admin, "SHOW server_version")),
		find(`(\d{4}-\d\d-\d\d)`, version("minio")),
		kafka.Version,
		find(`(\d[\d.]*)`, version("java")),
	)
}

// scope is a test whose cleanups can be run early. It is like a subtest, but prints nothing.
type scope struct {
	testing.TB
	cleanups []func()
}

func newScope(t testing.TB) *scope {
	s := &scope{TB: t}
	// The test's first folder registers the removal of all of them, which must follow the cleanups that show logs.
	t.TempDir()
	t.Cleanup(s.end)
	return s
}

func (s *scope) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scope) TempDir() string {
	dir := s.TB.TempDir()
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (s *scope) end() {
	cleanups := s.cleanups
	s.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}
