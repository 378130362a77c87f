package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/client"
)

const day = 24 * time.Hour

// plainPassword is an administrator's password without spaces, at which the tests split a line.
const plainPassword = "hunter2"

func withPlainPassword(c *broker.Config) { c.Security.AdminPassword = plainPassword }

// aged returns a JSON line for each age, whose value is the age.
func aged(ages ...time.Duration) string {
	var lines strings.Builder
	for _, age := range ages {
		fmt.Fprintf(&lines, `{"key":"k","value":"%v","timestamp":%d}`+"\n", age, time.Now().Add(-age).UnixMilli())
	}
	return lines.String()
}

// newReplayTerminal starts a broker whose bucket the replay command can open too.
func newReplayTerminal(t *testing.T) terminal {
	url := "file://" + t.TempDir()
	t.Setenv("VARVE_BUCKET", url)
	return terminal{t, brokertest.Start(t, func(c *broker.Config) { c.Bucket, c.BucketURL = nil, url })}
}

// checkpoint puts every record into the bucket.
func (term *terminal) checkpoint() {
	term.broker.Stop()
	term.broker = term.broker.Restart()
}

func TestRecordsThatWouldExpireAtOnceAreRefused(t *testing.T) {
	term := newReplayTerminal(t)
	history := aged(time.Hour, 30*day, 2*time.Hour)
	file := certtest.WriteFile(t, "history.jsonl", history)
	term.do("topic create history --config retention.ms=-1")
	term.do("produce history --format json " + file)
	term.checkpoint()

	const cure = "varve topic alter week --config retention.ms=-1"
	term.do("topic create week --config retention.ms=7d")
	term.fails("", "produce week --format json "+file, "line 2", cure, "nothing was produced")
	term.fails("", "replay history --into week", "partition 0, offset 1", cure, "nothing was produced")
	term.prints("consume week", "")
	term.fails(history, "produce week --format json", "line 2", cure, "after producing 1 record")
	term.do("replay history --into week --from " + time.Now().Add(-day).Format(time.RFC3339))
	term.prints("consume week", "1h0m0s 1h0m0s 2h0m0s")

	for topic, setting := range map[string]string{
		"compacted": "cleanup.policy=compact", "stamped": "message.timestamp.type=LogAppendTime",
	} {
		term.do("topic create " + topic + " --config retention.ms=7d --config " + setting)
		term.do("produce " + topic + " --format json " + file)
		term.do("replay history --into " + topic)
		same(t, "end of "+topic, decoded[client.Topic](term, "topic describe "+topic).Partitions[0].End, 6)
	}

	term.do("topic create tiny --config retention.ms=-1 --config retention.bytes=10")
	term.fails("", "produce tiny --format json "+file, "retention.bytes=-1", "nothing was produced")
	term.fails("", "replay history --into tiny", "retention.bytes=-1", "nothing was produced")
}

func TestACopyDoesNotInheritALimitThatItsRecordsArePast(t *testing.T) {
	term := newReplayTerminal(t)
	// The recent record holds back the old one, and the last segment stays whatever its size.
	term.do("topic create source")
	term.pipe(aged(time.Hour, 30*day, 2*time.Hour), "produce source --format json")
	term.do("topic alter source --config retention.ms=7d --config retention.bytes=50")
	term.checkpoint()

	for topic, tc := range map[string]struct{ flags, records, limits string }{
		"whole":  {"", "1h0m0s 720h0m0s 2h0m0s", "retention.bytes=-1 retention.ms=-1"},
		"old":    {"--offset 1 --until-offset 2", "720h0m0s", "retention.bytes=50 retention.ms=-1"},
		"recent": {"--offset 2", "2h0m0s", "retention.bytes=50 retention.ms=604800000"},
	} {
		term.do("replay source --create --into " + topic + " " + tc.flags)
		term.prints("consume "+topic, tc.records)
		var limits []string
		for _, s := range decoded[client.Topic](term, "topic describe "+topic).Settings {
			if strings.HasPrefix(s.Name, "retention.") {
				limits = append(limits, s.Name+"="+s.Value)
			}
		}
		same(t, "limits of "+topic, strings.Join(limits, " "), tc.limits)
	}
	// A topic that exists keeps its limits.
	term.fails("", "replay source --create --into recent", "retention.ms=-1", "nothing was produced")
}

func TestAWriterWhoMayNotSeeTheRetentionLoadsNoHistory(t *testing.T) {
	t.Parallel()
	term := terminal{t, brokertest.Start(t, brokertest.Secured("SASL_PLAINTEXT", nil), withPlainPassword)}
	admin, ada := " --user admin --password "+plainPassword, " --user ada --password hunter2"
	term.pipe("hunter2", "user set ada"+admin)
	term.do("topic create events --config retention.ms=-1" + admin)
	term.do("acl add ada --operation write --topic events" + admin)
	term.pipe(aged(day), "produce events --format json"+ada)
	term.fails(aged(30*day), "produce events --format json"+ada, "line 1", "describe-configs")
	term.do("acl add ada --operation describe-configs --topic events" + admin)
	term.pipe(aged(30*day), "produce events --format json"+ada)
}

func TestARefusedFileLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create table --config cleanup.policy=compact --config max.message.bytes=1kB " +
		"--config message.timestamp.before.max.ms=30d")
	for line, cause := range map[string]string{
		`{oops}`: "invalid character",
		`{"key":"k","value":1,"timestamp":1772353800}`:            "seconds",
		`{"key":"k","value":1,"timestamp":1772353800000000}`:      "microseconds",
		`{"key":"k","value":1,"timestamp":1772353800000000000}`:   "nanoseconds",
		`{"key":"k","value":1,"partition":1}`:                     "--partitions 2",
		`{"value":1}`:                                             "has no key",
		`{"key":"k","value":"` + strings.Repeat("x", 2000) + `"}`: "max.message.bytes",
		aged(-day):     "message.timestamp.after.max.ms",
		aged(40 * day): "message.timestamp.before.max.ms",
	} {
		file := certtest.WriteFile(t, "input", aged(time.Hour)+line)
		term.fails("", "produce table --format json "+file, "line 2", cause, "nothing was produced")
	}
	redirected := must.Get(os.Open(certtest.WriteFile(t, "input", "k=1\nno separator\n")))(t)
	defer redirected.Close()
	if err := term.run(t.Context(), "produce table --key-separator =", redirected, os.Stdout); err == nil {
		t.Error("a bad line on standard input was accepted")
	}
	term.prints("consume table", "")

	parquet := certtest.WriteFile(t, "events.parquet", "PAR1\x15\x04\x15\x20\n\x00\x00PAR1")
	term.fails("", "produce junk --create "+parquet, "Parquet")
	term.prints("topic list", "TOPIC PARTITIONS table 1")
}

func TestALineOfSpacesIsBlank(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.pipe("a:1\n  \t\r\nb:2\n", "produce spaced --create --key-separator :")
	term.prints("consume spaced --key-separator =", "a=1 b=2")
}

func TestCreateMakesThePartitionThatIsAskedFor(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.pipe("hello", "produce wide --create -p 3")
	term.prints("consume wide -p 3", "hello")
	term.fails("hello", "produce wide --create -p 4", "no partition 4")
}

func TestCopiesKeepEachRecordsPartition(t *testing.T) {
	term := newReplayTerminal(t)
	keyed := func(value string) (lines string) {
		for key := range 12 {
			lines += fmt.Sprintf("%d=%s\n", key, value)
		}
		return lines
	}
	term.do("topic create prices -p 2")
	term.pipe(keyed("old"), "produce prices --key-separator =")
	term.do("topic alter prices -p 3")
	term.pipe(keyed("new"), "produce prices --key-separator =")
	term.pipe("keyless", "produce prices -p 2")
	term.checkpoint()
	exported := term.do("consume prices --json")

	term.do("replay prices --into replayed --create")
	term.pipe(exported, "produce piped --create --format json")
	term.do("produce loaded --create --format json " + certtest.WriteFile(t, "prices.jsonl", exported))
	for _, topic := range []string{"replayed", "piped", "loaded"} {
		for p := range 3 {
			flags := fmt.Sprintf(" --key-separator = -p %d", p)
			term.prints("consume "+topic+flags, term.do("consume prices"+flags))
		}
	}

	term.do("topic create narrow -p 2")
	term.fails("", "replay prices --into narrow", "varve topic alter narrow --partitions 3", "--repartition")
	term.prints("consume narrow", "")
	term.do("replay prices --into narrow --repartition")
	term.pipe(exported, "produce narrow --format json --repartition")
	for p := range 2 {
		flags := fmt.Sprintf(" --key-separator = -p %d", p)
		// With two partitions again, each key is where its old value is in the source.
		for line := range strings.FieldsSeq(term.do("consume prices" + flags)) {
			key, isOld := strings.CutSuffix(line, "=old")
			if isOld && !slices.Contains(strings.Fields(term.do("consume narrow"+flags)), key+"=new") {
				t.Errorf("partition %d lacks the new value of key %s", p, key)
			}
		}
	}
}

func TestALineOfOnlyTheSeparatorIsARecord(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.pipe("a\t1\n\t\n", `produce tabbed --create --key-separator \t`)
	term.prints("consume tabbed --key-separator =", "a=1 =")
}
