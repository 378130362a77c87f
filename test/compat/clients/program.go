//go:build integration

package clients

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Settings are names with values. A client's settings use the names that this client has for them.
type Settings map[string]string

// pairs returns the settings as name=value. It leaves out empty values, so that they mean the default.
func (s Settings) pairs(prefix string) []string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if s[name] != "" {
			pairs = append(pairs, prefix+name+"="+s[name])
		}
	}
	return pairs
}

// Null stands for a null key or value in a Record.
const Null = "NULL"

// Record is a record as a client saw it.
type Record struct {
	Partition  int32
	Offset     int64
	Timestamp  int64 // Milliseconds since the epoch.
	Key, Value string
	Headers    string // name=value pairs, joined by commas.
}

// Sort orders records by partition, and keeps their order within each.
func Sort(records []Record) {
	slices.SortStableFunc(records, func(a, b Record) int { return cmp.Compare(a.Partition, b.Partition) })
}

func parseRecord(line string) (Record, error) {
	var r Record
	fields := strings.Split(line, "\t")
	if len(fields) != 6 {
		return r, fmt.Errorf("%d fields, want 6", len(fields))
	}
	r.Key, r.Value, r.Headers = fields[3], fields[4], fields[5]
	_, err := fmt.Sscan(line, &r.Partition, &r.Offset, &r.Timestamp)
	return r, err
}

// Program is an installed client, pointed at a cluster.
type Program struct {
	Client
	launch   launcher
	brokers  string
	settings Settings
}

// Install installs the client if need be, and fails the test if it cannot. Every run gets the settings.
func (c Client) Install(t testing.TB, brokers string, settings Settings) *Program {
	t.Helper()
	return &Program{Client: c, launch: c.install(t), brokers: brokers, settings: settings}
}

func (p *Program) start(t testing.TB, command string, options, extra Settings) *Process {
	t.Helper()
	options["brokers"] = p.brokers
	settings := Settings{}
	maps.Copy(settings, extra)
	maps.Copy(settings, p.settings)
	return start(t, p.Name+" "+command, p.launch(t.Context(), command, options, settings))
}

// Produce sends lines, each a key, a tab and a value. An empty codec means no compression. Every record gets the
// headers, given as in a Record.
func (p *Program) Produce(t testing.TB, topic, codec, headers string, lines []string) {
	t.Helper()
	process := p.start(t, "produce", Settings{"topic": topic, "codec": codec, "headers": headers}, nil)
	process.write(t, lines...)
	process.Stop(t)
}

// Consume joins a group and reads, from the earliest offset if the group has none, until it is stopped. It commits as
// the client does by default.
func (p *Program) Consume(t testing.TB, topic, group string) *Process {
	t.Helper()
	process := p.start(t, "consume", Settings{"topic": topic, "group": group}, p.groupSettings)
	process.stopsOnSignal = p.stopsOnSignal
	return process
}

// Read returns a topic's records, sorted by Sort. Sarama and kafka-go reach the end only if a record, not a marker,
// holds each partition's last offset.
func (p *Program) Read(t testing.TB, topic string) []Record {
	t.Helper()
	return p.read(t, Settings{"topic": topic})
}

// ReadSince is Read from the offsets that the broker gives for a time.
func (p *Program) ReadSince(t testing.TB, topic string, millis int64) []Record {
	t.Helper()
	return p.read(t, Settings{"topic": topic, "time": strconv.FormatInt(millis, 10)})
}

// ReadCommitted is Read at the isolation level read_committed, for a client that has Transactions.
func (p *Program) ReadCommitted(t testing.TB, topic string) []Record {
	t.Helper()
	return p.read(t, Settings{"topic": topic, "isolation": "read_committed"})
}

func (p *Program) read(t testing.TB, options Settings) []Record {
	t.Helper()
	process := p.start(t, "read", options, nil)
	process.Stop(t)
	records := process.Records(t)
	Sort(records)
	return records
}

// Transact starts a transactional producer. Ask it "begin", "commit", "abort" or a line as for Produce; it answers "ok"
// or "fenced".
func (p *Program) Transact(t testing.TB, topic, transactionalID string) *Process {
	t.Helper()
	return p.start(t, "transact", Settings{"topic": topic, "id": transactionalID}, nil)
}
