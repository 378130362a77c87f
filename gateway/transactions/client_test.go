package transactions_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func begin(t *testing.T, producer *kgo.Client, value string) {
	t.Helper()
	if err := producer.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func transact(t *testing.T, producer *kgo.Client, value string, end kgo.TransactionEndTry) {
	t.Helper()
	begin(t, producer, value)
	if err := producer.EndTransaction(t.Context(), end); err != nil {
		t.Fatal(err)
	}
}

// committedUpTo returns the committed values of the topic, as far as last.
func committedUpTo(t *testing.T, b *brokertest.Broker, topic, last string) (values []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Timeout)
	defer cancel()
	consumer := b.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer consumer.Close()
	for !slices.Contains(values, last) {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %q: %v", values, err)
		}
		fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
	}
	return values
}

func TestOnlyCommittedRecordsAreReadWhereverTheyLie(t *testing.T) {
	protocols := map[string]*kversion.Versions{"classic": kversion.V3_6_0(), "v2": kversion.Stable()}
	for protocol, versions := range protocols {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t)
			newProducer := func() *kgo.Client {
				return b.Client(
					kgo.TransactionalID("ledger"),
					kgo.MaxVersions(versions),
					kgo.DefaultProduceTopic("t"),
					kgo.AllowAutoTopicCreation(),
				)
			}
			zombie := newProducer()
			transact(t, zombie, "first", kgo.TryCommit)
			transact(t, zombie, "aborted", kgo.TryAbort)
			transact(t, zombie, "second", kgo.TryCommit)
			begin(t, zombie, "left open")
			transact(t, newProducer(), "last", kgo.TryCommit)
			if err := zombie.EndTransaction(t.Context(), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
				t.Errorf("the fenced producer's commit gave %v", err)
			}

			check := func(where string) {
				if got, want := committedUpTo(t, b, "t", "last"), []string{"first", "second", "last"}; !slices.Equal(
					got,
					want,
				) {
					t.Errorf("%s: read %q, want %q", where, got, want)
				}
			}
			check("hot")
			b.Crash()
			b = b.Restart()
			check("replayed from the journal")
			b.Stop()
			b = b.Restart()
			check("from the bucket")
		})
	}
}
