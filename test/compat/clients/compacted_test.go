//go:build integration

package clients

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// TestCompacted has every client read a topic from which key compaction has removed most offsets.
func TestCompacted(t *testing.T) { inSetups(t, testCompacted, threeBrokers) }

func testCompacted(t *testing.T, cluster cluster) {
	const rounds, keys = 30, 20
	o := observe(t, cluster.addr, "compacted", map[string]*string{
		"cleanup.policy":            new("compact"),
		"min.cleanable.dirty.ratio": new("0"),
		"segment.ms":                new("1000"),
	})
	var survivors []*kgo.Record
	for round := range rounds {
		var records []*kgo.Record
		for i := range partitions * keys {
			record := &kgo.Record{
				Topic: o.topic, Partition: int32(i % partitions), Timestamp: time.Now().Add(-time.Hour),
				Key: fmt.Appendf(nil, "key-%d", i), Value: fmt.Appendf(nil, "round %d", round),
			}
			records = append(records, record)
			switch {
			case round == rounds-1:
				if i%3 == 0 {
					record.Value = nil
				}
				survivors = append(survivors, record)
			case round%10 == 5 && i/partitions == keys/2:
				// This key is never written again, so its record ends up alone in the middle of its batch.
				record.Key = fmt.Appendf(nil, "only in round %d", round)
				survivors = append(survivors, record)
			}
		}
		if err := o.client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	// A much later record closes the segment, which lets it be compacted.
	for partition := range int32(partitions) {
		record := &kgo.Record{Topic: o.topic, Partition: partition, Key: []byte("last"), Value: []byte("record")}
		if err := o.client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
		survivors = append(survivors, record)
	}
	want := asPrinted(survivors)

	all := All()
	probe := all[len(all)-1].Install(t, cluster.addr, nil)
	eventually(t, func() error {
		if n := len(probe.Read(t, o.topic)); n > len(want) {
			return fmt.Errorf("%d records are left, want %d", n, len(want))
		}
		return nil
	})
	for _, client := range all {
		t.Run(client.Name, func(t *testing.T) {
			t.Parallel()
			requireEqual(t, "the compacted topic", want, client.Install(t, cluster.addr, nil).Read(t, o.topic))
		})
	}
}
