package release

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// Each test here gives one stored format a version from the far future.
const (
	future      = 99
	namesFuture = "format version 99, and this Varve reads version"
)

func firstFixture(t *testing.T) (fixture, *deployment) {
	t.Parallel()
	f := readFixture(t, "v1")
	return f, f.load(t, time.Minute)
}

func refused(t *testing.T, err error, names string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), names) {
		t.Errorf("got %v, want a refusal with %q", err, names)
	}
}

func (s *deployment) refusesToStart(names string) {
	s.t.Helper()
	_, err := s.TryStart()
	refused(s.t, err, names)
}

func (s *deployment) commandsRefuse(names string, lines ...string) {
	s.t.Helper()
	for _, line := range lines {
		_, err := s.varve(strings.Fields(line)...)
		refused(s.t, err, names)
	}
}

const (
	checkLine  = "check --deep"
	replayLine = "replay events"
	// The test's database is in use, so this dry run is given no database.
	restoreLine = "restore --dry-run --postgres="
)

// raiseVersion rewrites objects that are one or more of: magic, version, body and checksum.
func (s *deployment) raiseVersion(pattern string) {
	for _, path := range s.objects(pattern) {
		object := must(os.ReadFile(path))(s.t)
		header := object[:6]
		var raised []byte
		for _, rest := range bytes.Split(object, header)[1:] {
			part := slices.Concat(header[:4], []byte{0, future}, rest[:len(rest)-crc32.Size])
			raised = binary.BigEndian.AppendUint32(append(raised, part...),
				crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli)))
		}
		ok(s.t, os.WriteFile(path, raised, 0o644))
	}
}

func TestNewerMarkerIsRefused(t *testing.T) {
	_, s := firstFixture(t)
	ok(t, os.WriteFile(filepath.Join(s.folder, "cluster", "v99-laid-out-otherwise"), nil, 0o644))
	s.refusesToStart(namesFuture)
	s.commandsRefuse(namesFuture, checkLine, replayLine, restoreLine)
}

func TestNewerSchemaIsRefused(t *testing.T) {
	_, s := firstFixture(t)
	s.Start().Stop() // A later release has made this one's migrations too.
	s.Exec(`INSERT INTO varve_migrations (version_id, is_applied) VALUES (9999, true)`)
	s.Start().Stop() // A later migration may admit older binaries.
	s.Exec(`UPDATE cluster SET min_migration = 9999`)
	s.refusesToStart("needs migration 9999")
	s.commandsRefuse("needs migration 9999", checkLine)
}

func TestNewerCatalogIsRefused(t *testing.T) {
	_, s := firstFixture(t)
	s.raiseVersion("catalog/*")
	s.commandsRefuse(namesFuture, checkLine, replayLine, restoreLine)
	// The advice to fall back on an older catalog is right only for a damaged one, not for a newer one.
	if _, err := s.varve(strings.Fields(restoreLine)...); err != nil && strings.Contains(err.Error(), "move it") {
		t.Errorf("got %v", err)
	}
}

func TestNewerIndexIsRefused(t *testing.T) {
	t.Parallel()
	for name, pattern := range map[string]string{"segment": "segments/*/*/*.index", "pack": "packs/*.index"} {
		t.Run(name, func(t *testing.T) {
			f, s := firstFixture(t)
			s.raiseVersion(pattern)
			s.commandsRefuse(namesFuture, checkLine, replayLine, restoreLine)

			// A restore that mistook the newer version for damage would fill the database without those records.
			lost := f.bucketOnly(t)
			lost.raiseVersion(pattern)
			lost.commandsRefuse(namesFuture, "restore")
			same(t, "the topics that were restored", lost.Int(`SELECT count(*) FROM topics`), 0)
		})
	}
}

// This test writes a segment of its own, because the fixture's have one block each, which a broker reads without an
// index.
func TestBrokerRefusesASegmentWithANewerIndex(t *testing.T) {
	t.Parallel()
	w := &writer{deployment: newDeployment(t, t.TempDir())}
	w.start(func(*broker.Config) {})
	events, large := w.createTopic("events", 1, nil)[0], storedRecord{Value: make([]byte, 700<<10)}
	w.produce(events, large, large)
	w.broker.Stop()
	w.raiseVersion("segments/*/*/*.index")
	w.refusesToServe(namesFuture)
}

func TestNewerBatchIsRefused(t *testing.T) {
	const magicAt, names = 16, "magic byte is 99"
	_, s := firstFixture(t)
	for _, path := range s.objects("segments/*/*/*.log") {
		segment := must(os.ReadFile(path))(t)
		segment[magicAt] = future
		ok(t, os.WriteFile(path, segment, 0o644))
	}
	s.commandsRefuse(names, checkLine, replayLine)
	s.refusesToServe(names)
}

// refusesToServe fetches the start of the topic "events", and checks that the broker refuses.
func (s *deployment) refusesToServe(names string) {
	t := s.t
	var log brokertest.Log
	conn := dial(t, s.Start(log.Collect))
	brokertest.Eventually(t, "the broker names the version", func() bool {
		answer := brokertest.Do[*kmsg.FetchResponse](conn, &kmsg.FetchRequest{
			Version: 4, ReplicaID: -1, MaxWaitMillis: 100, MinBytes: 1, MaxBytes: 1 << 20,
			Topics: []kmsg.FetchRequestTopic{
				{Topic: "events", Partitions: []kmsg.FetchRequestTopicPartition{{PartitionMaxBytes: 1 << 20}}},
			},
		})
		if served := answer.Topics[0].Partitions[0].RecordBatches; len(served) > 0 {
			t.Fatalf("it served %d bytes", len(served))
		}
		return log.Has(names)
	})
}

func TestNewerJournalOrProducerStateStopsThePartition(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"journal row":    `UPDATE journal SET format = 99 WHERE data IS NOT NULL`,
		"journal object": `UPDATE journal SET format = 99 WHERE object_key IS NOT NULL`,
		"producer state": `UPDATE partitions SET producer_state = set_byte(producer_state, 0, 99)`,
	} {
		t.Run(name, func(t *testing.T) {
			_, s := firstFixture(t)
			s.Exec(change)
			const futureRows = `SELECT count(*) FROM journal WHERE format = 99`
			rows := s.Int(futureRows)
			var log brokertest.Log
			b := s.Start(log.Collect)
			brokertest.Eventually(t, "the broker names the version",
				func() bool { return log.Has("partition is stopped", namesFuture) })
			req := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
				{Topic: "events", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: 1, Timestamp: -1}}},
			}}
			answer := brokertest.Do[*kmsg.ListOffsetsResponse](dial(t, b), req).Topics[0].Partitions[0]
			if answer.ErrorCode == 0 {
				t.Errorf("the partition is served, up to offset %d", answer.Offset)
			}
			same(t, "the newer journal rows that are left", s.Int(futureRows), rows)
		})
	}
}

func TestNewerVerifierIsRefused(t *testing.T) {
	_, s := firstFixture(t)
	s.Exec(`UPDATE credentials SET mechanism = 99 WHERE user_name = 'bob'`)
	s.refusesToStart(`user "bob" has SCRAM mechanism 99`)
}

func TestNewerGroupSnapshotIsNotReadAndCostsNoOffsets(t *testing.T) {
	f, s := firstFixture(t)
	s.Exec(`UPDATE groups SET snapshot = set_byte(snapshot, 0, 99)`)
	var log brokertest.Log
	r := newReader(t, f.contents, s.Start(log.Collect))
	for _, g := range f.Groups {
		same(t, "the offsets of "+g.Name, r.offsets(g.Name), g.Offsets)
		if g.Type != "" {
			brokertest.Eventually(t, "the broker names the version",
				func() bool { return log.Has("group="+g.Name, namesFuture) })
			same(t, "the members of "+g.Name, len(must(r.admin.DescribeGroups(t.Context(), g.Name))(t)[g.Name].Members),
				0)
		}
	}
}
