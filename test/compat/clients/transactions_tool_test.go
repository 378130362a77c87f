//go:build integration

package clients

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func testTransactionsTool(t *testing.T, c cluster) {
	const tool = "TransactionsCommand"
	o := observe(t, c.addr, "transacted", nil)
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.addr), kgo.TransactionalID("auditor"),
		kgo.TransactionTimeout(15*time.Minute), kgo.DefaultProduceTopic(o.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	record := kgo.StringRecord("open")
	err = errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), record).FirstErr())
	if err != nil {
		t.Fatal(err)
	}
	id := record.ProducerID

	requireLines(t, c.run(t, tool, "list"), 1, fmt.Sprintf(`^auditor \d+ %d Ongoing`, id))
	requireLines(t, c.run(t, tool, "describe --transactional-id auditor"), 1,
		fmt.Sprintf(`auditor %d 0 Ongoing 900000 .* transacted-0`, id))
	requireLines(t, c.run(t, tool, "describe-producers --topic transacted --partition 0"), 1,
		fmt.Sprintf(`^%d 0 -?\d+ 0 \d+ 0\b`, id))
	// With a timeout of 0, the tool suspects every open transaction, and clears it only if its coordinator knows of it.
	hanging := c.run(t, tool, "find-hanging --topic transacted --partition 0 --max-transaction-timeout 0")
	requireLines(t, hanging, 1, "^Topic Partition ProducerId")
	requireLines(t, hanging, 0, "^transacted")

	c.run(t, tool, "forceTerminateTransaction --transactionalId auditor")
	if err := producer.EndTransaction(t.Context(), kgo.TryCommit); err == nil {
		t.Fatal("a terminated transaction committed")
	}
	o.awaitMarkers(t)
}
