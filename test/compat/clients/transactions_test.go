//go:build integration

package clients

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TestTransactions has each transactional client commit, abort and be fenced, and then read back only what was
// committed.
func TestTransactions(t *testing.T) { inSetups(t, testTransactions, threeBrokers, haproxy) }

func testTransactions(t *testing.T, cluster cluster) {
	for _, client := range All() {
		if !client.Transactions {
			continue
		}
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			program := client.Install(t, cluster.addr, nil)
			o := observe(t, cluster.addr, "transfers-"+client.Name, nil)
			var log []*kgo.Record
			begin := func(producer *Process, value string) {
				const records = 8
				requireEqual(t, "answer to begin", "ok", producer.Ask(t, "begin"))
				for i := range records {
					requireEqual(t, "answer to a record", "ok", producer.Ask(t, fmt.Sprintf("key-%d\t%s", i, value)))
				}
				log = append(log, o.next(t, records)...)
			}

			older := program.Transact(t, o.topic, "teller-"+client.Name)
			begin(older, "kept: committed")
			requireEqual(t, "answer to commit", "ok", older.Ask(t, "commit"))
			begin(older, "dropped: aborted")
			requireEqual(t, "answer to abort", "ok", older.Ask(t, "abort"))
			begin(older, "kept: committed after an abort")
			requireEqual(t, "answer to commit", "ok", older.Ask(t, "commit"))
			begin(older, "dropped: left open by a fenced producer")

			newer := program.Transact(t, o.topic, "teller-"+client.Name)
			begin(newer, "kept: committed by its successor")
			requireEqual(t, "answer to the older producer's commit", "fenced", older.Ask(t, "commit"))
			requireEqual(t, "answer to the newer producer's commit", "ok", newer.Ask(t, "commit"))
			older.Stop(t)
			newer.Stop(t)

			o.awaitMarkers(t)
			log = append(log, o.endWithRecords(t, "kept: outside any transaction")...)
			want := slices.DeleteFunc(asPrinted(log),
				func(r Record) bool { return strings.HasPrefix(r.Value, "dropped") })
			requireEqual(t, "committed records", want, program.ReadCommitted(t, o.topic))
		})
	}
}

// awaitMarkers waits until no partition has an open transaction. A commit is answered before its markers are written.
func (o *observer) awaitMarkers(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		stable, err := o.admin.ListCommittedOffsets(t.Context(), o.topic)
		if err != nil {
			return err
		}
		ends, err := o.admin.ListEndOffsets(t.Context(), o.topic)
		if err != nil {
			return err
		}
		for partition, end := range ends[o.topic] {
			if last := stable[o.topic][partition]; end.Err != nil || last.Offset != end.Offset {
				return fmt.Errorf("last stable offset %v, but end %v", last, end)
			}
		}
		return nil
	})
}

// endWithRecords appends a record to each partition, for the clients that cannot see a marker at its end.
func (o *observer) endWithRecords(t *testing.T, value string) []*kgo.Record {
	t.Helper()
	for partition := range int32(partitions) {
		record := &kgo.Record{Topic: o.topic, Partition: partition, Key: []byte("last"), Value: []byte(value)}
		if err := o.client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	return o.next(t, partitions)
}
