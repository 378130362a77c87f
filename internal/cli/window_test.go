package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/base/testkit/must"
)

func ago(age time.Duration) string { return time.Now().Add(-age).Format(time.RFC3339) }

func TestAWindowHasExactlyItsRecords(t *testing.T) {
	term := newReplayTerminal(t)
	const m = time.Minute
	term.pipe(aged(50*m, 10*m, 45*m, 180*m, 40*m), "produce events --create --format json")
	term.checkpoint()
	term.prints("replay events --from "+ago(60*m)+" --until "+ago(30*m), "50m0s 45m0s 40m0s")
	term.prints("replay events --until "+ago(60*m), "3h0m0s")
	term.prints("replay events --from "+ago(60*m), "50m0s 10m0s 45m0s 40m0s")
	term.prints("consume events --from "+ago(60*m), "50m0s 10m0s 45m0s 40m0s")
	term.prints("consume events --limit 4 --from "+ago(60*m), "50m0s 10m0s 45m0s 40m0s")
	// A group commits its place, so a record that it skipped would be lost to it for good.
	term.prints("consume events --group g --from "+ago(60*m), "50m0s 10m0s 45m0s 3h0m0s 40m0s")
}

func TestADeletedPartOfAWindowIsPointedOut(t *testing.T) {
	term := newReplayTerminal(t)
	const h = time.Hour
	term.pipe(aged(9*h, 7*h, 5*h, 3*h), "produce ordered --create --format json")
	term.pipe(aged(9*h, 7*h, 5*h, 3*h), "produce whole --create --format json")
	// The first record that is left is older than the deleted ones, and stays because a new one shares its segment.
	term.pipe(aged(9*h, 7*h, 20*h, 0), "produce backfilled --create --format json")
	term.do("topic alter backfilled --config retention.ms=6h")
	var starts kadm.Offsets
	starts.AddOffset("ordered", 0, 2, -1)
	starts.AddOffset("backfilled", 0, 2, -1)
	deleted := must.Get(kadm.NewClient(term.broker.Client()).DeleteRecords(t.Context(), starts))(t)
	must.Succeed(t, deleted.Error())
	term.checkpoint()

	check := func(line string, wantRemark bool) {
		t.Helper()
		_, remarks, err := varve(t.Context(), line, "--brokers", term.broker.Addr)
		if err != nil || strings.Contains(remarks, "deleted") != wantRemark {
			t.Errorf("varve %s: %v, and said %q; want a remark on deleted records: %t", line, err, remarks, wantRemark)
		}
	}
	for _, tc := range []struct {
		topic, place string
		remark       bool
	}{
		{"ordered", "--from " + ago(8*h), true},
		{"ordered", "--from " + ago(4*h), false},
		{"ordered", "--offset 1", true},
		{"ordered", "--offset 2", false},
		{"ordered", "--offset -3", true},
		{"ordered", "--from start", false},
		{"whole", "--from " + ago(day), false},
		{"whole", "--offset -99", false},
		{"backfilled", "--from " + ago(10*h), true},
	} {
		check("replay "+tc.topic+" "+tc.place, tc.remark)
		check("consume "+tc.topic+" "+tc.place, tc.remark)
		to := strings.Replace(tc.place, "--from", "--to", 1)
		check("group reset-offsets g --create --dry-run --topic "+tc.topic+" "+to, tc.remark)
	}
	check("replay ordered --until "+ago(6*h), true)
	check("consume ordered --group resuming --from "+ago(8*h), true)
	check("consume ordered --group resuming --from "+ago(8*h), false)
}
