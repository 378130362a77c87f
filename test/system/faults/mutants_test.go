//go:build integration

package faults

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/test/system/faults/history"
)

var allMutantsFlag = flag.Bool("all-mutants", false, "also run the mutants that CI leaves out")

// mutant is Varve with one safety rule taken out, together with the fault that the rule protects against.
type mutant struct {
	file, rule, without string
	fault               string
	breaks              history.Kind
	// zones is set if the rule applies only between zones.
	zones []string
	// onDemand leaves the mutant out unless -all-mutants is given, since each one costs a build and a run.
	onDemand bool
}

var mutants = map[string]mutant{
	"acknowledges before its commit": {
		file: "tiering/journal/sender.go", fault: "kill", breaks: history.TwoRecords,
		rule:    "return r.Flush.Wait(ctx)",
		without: "return nil",
	},
	"skips the fence": {
		file: "metadata/journal.go", fault: "cut-from-postgres", breaks: history.TwoRecords,
		rule:    "SELECT session FROM journal_writers WHERE session = $1 FOR SHARE",
		without: "SELECT $1::uuid AS session",
	},
	"drops an aborted range from each checkpoint": {
		file: "metadata/aborts.go", fault: "kill", breaks: history.AbortedRead,
		rule:    "$4::bigint[])",
		without: "$4::bigint[]) OFFSET 1",
	},
	"takes an unfinished PUT for stored": {
		file: "tiering/journal/upload.go", fault: "lost-put", breaks: history.Lost,
		rule: "err := r.config.Bucket.Put(ctx, a.key, body)",
		without: `brief, stop := context.WithTimeout(ctx, 200*time.Millisecond)
			err := r.config.Bucket.Put(brief, a.key, body)
			if brief.Err() != nil { err = ctx.Err() }
			stop()`,
	},
	"takes a failed PUT for stored": {
		file: "tiering/journal/upload.go", fault: "late-put", breaks: history.Lost, onDemand: true,
		rule:    "err := r.config.Bucket.Put(ctx, a.key, body)",
		without: "_ = r.config.Bucket.Put(ctx, a.key, body); err := ctx.Err()",
	},
	"lets an inline batch overtake an upload": {
		file: "tiering/journal/receiver.go", fault: "slow-put", breaks: history.Reordered,
		rule:    "if inline && isFirst && sequence != nil {",
		without: "if inline && sequence != nil {",
	},
	"stores the batch of a closed connection": {
		file: "gateway/api/records/produce.go", fault: "slow-put", breaks: history.Reordered,
		rule:    " || c.HasLeft()",
		without: "",
	},
	"collects an object that a row points at": {
		file: "metadata/journal_objects.go", fault: "no-checkpoints", breaks: history.Lost, onDemand: true,
		rule:    "FROM journal WHERE objects IS NOT NULL",
		without: "FROM journal WHERE false",
	},
	"counts one copy as two": {
		file: "tiering/journalbuckets/set.go", fault: "lost-journal-bucket", breaks: history.Lost,
		rule:    "min(mostCopies, len(s.given))",
		without: "min(1, len(s.given))",
	},
	"answers with success when a peer's reply is lost": {
		file: "gateway/forward/streams.go", fault: "lost-peer-reply", breaks: history.TwoRecords,
		rule:    "return func(ctx context.Context) (api.Reply, error) {",
		without: forgedProduceResponse,
	},
	"sends a pointer again when its answer is lost": {
		file: "gateway/relay/router.go", fault: "lost-pointer-reply", breaks: history.Repeated, zones: threeZones,
		rule:    "r.fail(o, errAnswerLost, true)",
		without: "r.keepForNextLeader(o)",
	},
	"leaves the aborts out of a plan": {
		file: "tiering/plan.go", fault: "kill", breaks: history.AbortedRead, zones: threeZones, onDemand: true,
		rule:    "plan.Aborts = d.s.addHotAborts(nil, d.at.Offset, end)",
		without: "_ = end",
	},
}

// forgedProduceResponse begins a finisher that turns a lost reply into one with no error, and offsets of zero.
const forgedProduceResponse = `header := append(frame[8:12:12], 0)
return func(ctx context.Context) (reply api.Reply, failure error) {
	defer func() {
		if failure != ErrPeerLost || produce == nil {
			return
		}
		resp := &kmsg.ProduceResponse{Version: produce.Version}
		for _, t := range produce.Topics {
			topic := kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition})
			}
			resp.Topics = append(resp.Topics, topic)
		}
		body := resp.AppendTo(header)
		reply.Buffers, failure = net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(body))), body}, nil
	}()`

// TestCheckerCatchesMutants checks that the harness finds the damage that each mutant does. Without it, a clean run of
// TestFaults could mean that the checks are blind.
func TestCheckerCatchesMutants(t *testing.T) {
	t.Parallel()
	// A single fault does not always hit a write at the moment that exposes the mutant.
	const attempts = 50
	for name, m := range mutants {
		if m.onDemand && !*allMutantsFlag {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := startRun(t, setup{
				seed: 1, oneAddress: m.fault == "lost-peer-reply", journalBuckets: m.fault == "lost-journal-bucket",
				zones: m.zones, binary: m.build(t),
			})
			for _, f := range schedule(1, run.setup.named(t, m.fault), attempts) {
				run.suffer(f)
				found := run.violations()
				if i := slices.IndexFunc(found, func(v history.Violation) bool { return v.Kind == m.breaks }); i >= 0 {
					t.Logf("caught: %v", found[i])
					return
				}
			}
			t.Errorf("after %d faults the checker has not found that %s, but %v", attempts, m.breaks, run.violations())
		})
	}
}

// build compiles the mutant through an overlay. The checkout stays as it is, and the product needs no switch for tests.
func (m mutant) build(t *testing.T) string {
	dir, original := t.TempDir(), filepath.Join(harness.Checkout(t), m.file)
	source, err := os.ReadFile(original)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), m.rule); n != 1 {
		t.Fatalf("%s has %q %d times, want once: fit the mutant to the code", m.file, m.rule, n)
	}
	patched, overlay, binary := filepath.Join(dir, "patched.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir,
		"varve")
	replacements, err := json.Marshal(map[string]any{"Replace": map[string]string{original: patched}})
	if err != nil {
		t.Fatal(err)
	}
	mutated := strings.Replace(string(source), m.rule, m.without, 1)
	for path, content := range map[string]string{patched: mutated, overlay: string(replacements)} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	build := harness.Command(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-overlay", overlay, "-o",
		binary, "github.com/varvelog/varve/cmd/varve")
	if err := harness.RunCommand(build); err != nil {
		t.Fatal(err)
	}
	return binary
}
