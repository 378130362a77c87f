package cli

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestConsumeShowsCommittedRecordsOnly(t *testing.T) {
	t.Parallel()
	term := newTerminal(t)
	term.do("topic create -p 1 ledger")
	producer := term.broker.Client(kgo.TransactionalID("teller"), kgo.DefaultProduceTopic("ledger"))
	for _, value := range []string{"first", "aborted", "second", "open"} {
		err := errors.Join(
			producer.BeginTransaction(),
			producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr(),
		)
		if err == nil && value != "open" {
			err = producer.EndTransaction(t.Context(), kgo.TransactionEndTry(value != "aborted"))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	term.pipe("plain\n", "produce ledger")
	term.prints("consume ledger", "first second")
	term.prints("consume ledger --uncommitted", "first aborted second open plain")

	if err := producer.EndTransaction(t.Context(), kgo.TryAbort); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(
		t,
		"the plain record is shown",
		func() bool { return term.do("consume ledger") != "first\nsecond\n" },
	)
	term.prints("consume ledger", "first second plain")
}
