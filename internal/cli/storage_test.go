package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

func varve(ctx context.Context, line string, more ...string) (stdout, stderr string, err error) {
	var out, remarks strings.Builder
	err = runInParallel(ctx, append(strings.Fields(line), more...), nil, &out, &remarks)
	return out.String(), remarks.String(), err
}

func mentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func TestReplayCheckAndRestoreFromTheCommandLine(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("VARVE_BUCKET", "file://"+folder)
	onFolder := func(c *broker.Config) { c.Bucket, c.BucketURL = nil, "file://"+folder }
	succeeds := func(line string, more ...string) (string, string) {
		t.Helper()
		stdout, stderr, err := varve(t.Context(), line, more...)
		if err != nil {
			t.Fatalf("varve %s: %v", line, err)
		}
		return stdout, stderr
	}
	fails := func(line string, parts ...string) string {
		t.Helper()
		stdout, _, err := varve(t.Context(), line)
		if err == nil {
			t.Fatalf("varve %s succeeded", line)
		}
		mentions(t, err.Error(), parts...)
		return stdout
	}
	fails("restore --dry-run", "there is no catalog")

	old := terminal{t, brokertest.Start(t, onFolder)}
	old.pipe(`{"key":"a","value":"one","timestamp":1772323200000,"headers":[{"key":"h","value":null}]}
{"key":"","value":null,"timestamp":1772409600000}
{"value":"three","timestamp":1772496000000}`, "produce orders --create --format json")
	original := old.do("consume orders --json")
	clusterID := decoded[client.Cluster](old, "cluster describe").ID
	fails("restore --postgres "+old.broker.PostgresURL, "still serving")
	old.broker.Stop()
	fails("restore --postgres "+old.broker.PostgresURL, "already holds a cluster")

	stdout, stderr := succeeds("replay orders --json")
	mentions(t, stdout, strings.Fields(original)...)
	mentions(t, stderr, "Partition 0: the bucket holds offsets 0-2, as of", "Replayed 3 records.")
	for line, want := range map[string]string{
		"--from 2026-03-03": "three\n", "--until 2026-03-02": "one\n", "--offset -1": "three\n",
		"--until-offset 1 --key-separator =": "a=one\n",
	} {
		if got, _ := succeeds("replay orders " + line); got != want {
			t.Errorf("replay %s printed %q, want %q", line, got, want)
		}
	}
	began := time.Now()
	if succeeds("replay orders --rate 20"); time.Since(began) < 100*time.Millisecond {
		t.Error("three records at 20 a second took less than 100ms")
	}
	fails("replay order", `the bucket has no topic "order"`, `did you mean "orders"`)
	fails("replay orders --partition 1", "no partition 1")
	fails("replay orders --from 01/03/2026", "the day or the month first")
	fails("replay orders --from 2026-03-02 --until 2026-03-01", "earlier than --from")
	fails("replay orders --from now --offset 1", "keep one")
	fails("restore", "needs --postgres")

	restored := brokertest.NewEmptyCluster(t, onFolder)
	_, stderr = succeeds("restore --dry-run")
	mentions(t, stderr, "Nothing was changed")
	stdout, stderr = succeeds("restore --postgres " + restored.PostgresURL)
	mentions(t, stdout, "orders 0 0 3 0 -")
	mentions(t, stderr, "retired for good", clusterID)
	fails("check --postgres "+old.broker.PostgresURL, "was retired")
	fresh := terminal{t, restored.Start()}
	succeeds("replay orders --into again --create --brokers " + fresh.broker.Addr)
	fresh.prints("consume again --json", strings.ReplaceAll(original, "orders", "again"))
	stdout, _ = succeeds("check --deep --json --postgres " + restored.PostgresURL)
	var report struct{ Damage []any }
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || report.Damage == nil || len(report.Damage) > 0 {
		t.Errorf("check printed %s (%v)", stdout, err)
	}
	fresh.broker.Stop()

	segments, _ := filepath.Glob(filepath.Join(folder, "segments/*/0/*.log"))
	for _, path := range segments {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	mentions(t, fails("check --postgres "+restored.PostgresURL, "found damage"), "missing orders 0 0-2")
	fails("replay orders", `topic "orders", partition 0, offsets 0 to 2`)
	mentions(t, fails("restore --postgres "+pgtest.URL(t), "RECORDS MAY BE LOST"), "orders 0 0 3 0 0-2")
}

func TestReplayCreatesATopicLikeItsSource(t *testing.T) {
	t.Parallel()
	url := "file://" + t.TempDir()
	term := terminal{t, brokertest.Start(t, func(c *broker.Config) { c.Bucket, c.BucketURL = nil, url })}
	term.do("topic create big -p 3 --config max.message.bytes=4MiB --config retention.ms=-1")
	term.pipe("k:"+strings.Repeat("x", 2<<20), "produce big --key-separator :")
	term.broker.Stop()
	term.broker = term.broker.Restart()

	term.do("replay big --into copy --create --bucket " + url)
	term.prints("topic describe copy", term.do("topic describe big"))
	term.do("topic create small -p 3")
	term.fails("", "replay big --into small --bucket "+url, "offset 0: the record makes a batch")
}

func TestCheckNamesADatabaseThatNoBrokerHasUsed(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	cluster.Start().Stop()
	cluster.Exec(`UPDATE cluster SET bucket_bound = false`)
	_, _, err := varve(t.Context(), "check --bucket file://"+t.TempDir()+" --postgres "+cluster.PostgresURL)
	mentions(t, fmt.Sprint(err), "no broker has started")
}
