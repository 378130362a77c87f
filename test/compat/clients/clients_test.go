//go:build integration

package clients

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const recordsPerRound = 60

// codecIDs gives the number that a record batch holds for each codec.
var codecIDs = map[string]uint8{"": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}

// TestClients takes each client through what a tutorial teaches: producing, consuming in a group, resuming and seeking.
func TestClients(t *testing.T) { inSetups(t, testClients, haproxy) }

func testClients(t *testing.T, cluster cluster) {
	for _, client := range All() {
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			s := &scenario{
				program:  client.Install(t, cluster.addr, Settings{client.ClientIDSetting: "suite-" + client.Name}),
				observer: observe(t, cluster.addr, "events-"+client.Name, nil),
				group:    "readers-" + client.Name,
			}
			s.consumeInGroupOfTwo(t)
			s.resumeAfterRestart(t)
			s.readToEnd(t)
			s.seekByTime(t)
		})
	}
}

type scenario struct {
	*observer
	program *Program
	group   string
	rounds  [][]Record // What the broker holds from each run of the producer.
}

func (s *scenario) stored() []Record {
	records := slices.Concat(s.rounds...)
	Sort(records)
	return records
}

// produce runs the producer once, and checks that the broker holds its records once, in order, and in the codec asked
// for. The codec is checked because some clients silently drop compression when they dislike the broker's API versions.
func (s *scenario) produce(t *testing.T, codec string) []Record {
	t.Helper()
	headers := fmt.Sprintf("round=%d,source=suite", len(s.rounds))
	lines := make([]string, recordsPerRound)
	for i := range lines {
		// Clients skip compression where it gains nothing.
		lines[i] = fmt.Sprintf("key-%02d\t%s", i, strings.Repeat(fmt.Sprintf("größe %d 湖;", i), 40))
	}
	s.program.Produce(t, s.topic, codec, headers, lines)

	fetched := s.next(t, len(lines))
	for _, r := range fetched {
		requireEqual(t, "stored codec for "+codec, codecIDs[codec], r.Attrs.CompressionType())
	}
	round := asPrinted(fetched)
	var got []string
	for i, r := range round {
		got = append(got, r.Key+"\t"+r.Value)
		requireEqual(t, "stored headers", headers, r.Headers)
		if i > 0 && round[i-1].Partition == r.Partition && round[i-1].Key >= r.Key {
			t.Fatalf("partition %d holds %s before %s", r.Partition, round[i-1].Key, r.Key)
		}
		if s.program.Name == "spring" {
			requireEqual(t, "custom partition of "+r.Key, int32(r.Key[len(r.Key)-1])%partitions, r.Partition)
		}
	}
	slices.Sort(got)
	requireEqual(t, "stored keys and values", lines, got)
	s.rounds = append(s.rounds, round)
	return round
}

func (s *scenario) consumeInGroupOfTwo(t *testing.T) {
	first, second := s.program.Consume(t, s.topic, s.group), s.program.Consume(t, s.topic, s.group)
	for _, m := range s.awaitMembers(t, s.program.Client, s.group, first, second) {
		// Spring appends a thread number to the client id.
		if !strings.HasPrefix(m.clientID, s.program.settings[s.program.ClientIDSetting]) {
			t.Errorf("the client id setting did not reach the broker, which sees %q", m.clientID)
		}
	}
	for _, codec := range s.program.Codecs {
		s.produce(t, codec)
	}
	s.finish(t, s.stored(), first, second)

	ofFirst, ofSecond := endsOf(first.Records(t)), endsOf(second.Records(t))
	if len(ofFirst) != partitions/2 || len(ofSecond) != partitions/2 {
		t.Fatalf("the consumers read partitions %v and %v, want half each", ofFirst, ofSecond)
	}
}

func (s *scenario) resumeAfterRestart(t *testing.T) {
	unread := s.produce(t, "")
	s.finish(t, unread, s.program.Consume(t, s.topic, s.group))
}

// finish stops the consumers once they have read enough, and checks that they read just what is wanted and committed
// it.
func (s *scenario) finish(t *testing.T, want []Record, consumers ...*Process) {
	t.Helper()
	consumed := func() (records []Record) {
		for _, consumer := range consumers {
			records = append(records, consumer.Records(t)...)
		}
		Sort(records)
		return records
	}
	eventually(t, func() error {
		if n := len(consumed()); n < len(want) {
			return fmt.Errorf("the group has read %d of %d records", n, len(want))
		}
		return nil
	})
	for _, consumer := range consumers {
		consumer.Stop(t)
	}
	requireEqual(t, "consumed records", want, consumed())
	requireEqual(t, "committed offsets", endsOf(s.stored()), s.committed(t, s.group))
}

func (s *scenario) readToEnd(t *testing.T) {
	requireEqual(t, "the whole topic", s.stored(), s.program.Read(t, s.topic))
}

// seekByTime reads from the newest timestamp among the last compressed records. That time tends to fall inside a batch
// in one partition, and between batches in the others.
func (s *scenario) seekByTime(t *testing.T) {
	var since int64
	for _, r := range s.rounds[len(s.rounds)-2] {
		since = max(since, r.Timestamp)
	}
	var want []Record
	reached := map[int32]bool{}
	for _, r := range s.stored() {
		if reached[r.Partition] = reached[r.Partition] || r.Timestamp >= since; reached[r.Partition] {
			want = append(want, r)
		}
	}
	requireEqual(t, "records since a time", want, s.program.ReadSince(t, s.topic, since))
}
