package integration

import (
	"context"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

const (
	earliest      = -2
	earliestLocal = -4
)

// epochLog is a partition whose offsets 0 and 1, 2 and 3, and 4 and 5 come from three leaders.
type epochLog struct {
	topic
	broker *brokertest.Broker
	// epochs has the epoch in each offset's batch, and then the current one.
	epochs []int32
}

func newEpochLog(t *testing.T) *epochLog {
	t.Parallel()
	l := &epochLog{broker: brokertest.Start(t)}
	l.topic = createTopic(t, l.broker, "t", 1, "retention.ms", "-1")
	l.restart()
	for range 3 {
		offset := l.store(recordtest.Values("a", "b"))
		batch, _, err := record.Next(l.fetch(l.fetchRequest(usualFetch, offset))[0].RecordBatches)
		must.Succeed(t, err)
		l.epochs = append(l.epochs, batch.LeaderEpoch(), batch.LeaderEpoch())
		l.restart()
	}
	l.epochs = append(l.epochs, int32(l.broker.Int(`SELECT leader_epoch FROM partitions`)))
	return l
}

func (l *epochLog) restart() {
	l.broker.Stop()
	l.broker = l.broker.Restart()
	l.topic = l.on(l.broker).served(1)
}

func (l *epochLog) deleteBelow(offset int64) {
	below := kadm.OffsetsList{{Topic: l.name, At: offset}}.Offsets()
	must.Succeed(l.t, must.Get(kadm.NewClient(l.broker.Client()).DeleteRecords(l.t.Context(), below))(l.t).Error())
}

func (l *epochLog) expectAnswer(timestamp, offset int64, epoch int32) {
	l.t.Helper()
	got := l.offsetAt(8, 0, timestamp)
	expectCode(l.t, "list offsets", got.ErrorCode, nil)
	must.Equal(l.t, "offset and epoch", [2]int64{offset, int64(epoch)}, [2]int64{got.Offset, int64(got.LeaderEpoch)})
}

func (l *epochLog) breakBucket() {
	l.broker.Bucket.Before(func(context.Context, buckettest.Call) error { return errors.New("the bucket is down") })
}

func TestListOffsetsGivesTheEpochOfTheRecord(t *testing.T) {
	l := newEpochLog(t)
	const maxTimestamp, latest = -3, -1
	l.expectAnswer(0, 0, l.epochs[0])
	newest := l.offsetAt(8, 0, maxTimestamp)
	must.Equal(t, "the epoch of the largest timestamp", l.epochs[newest.Offset], newest.LeaderEpoch)
	l.expectAnswer(latest, 6, l.epochs[6])

	l.breakBucket()
	for _, start := range []int64{0, 1, 2, 5, 6} {
		l.deleteBelow(start)
		l.expectAnswer(earliest, start, l.epochs[start])
		l.expectAnswer(earliestLocal, start, l.epochs[start])
	}
	l.broker.Bucket.Before(nil)
	l.restart()
	must.Equal(t, "rows of history for an empty log", 1, l.broker.Int(`SELECT count(*) FROM leader_epochs`))
}

func TestAnEpochWithoutHistoryIsReadOnce(t *testing.T) {
	l := newEpochLog(t)
	// The migration and a restore leave this history.
	l.broker.Exec(`DELETE FROM leader_epochs WHERE start_offset < 6`)
	l.broker.Exec(`INSERT INTO leader_epochs SELECT id, 0, -1 FROM partitions`)
	l.breakBucket()
	l.expectAnswer(earliest, 0, -1)
	l.broker.Bucket.Before(nil)
	l.expectAnswer(earliest, 0, l.epochs[0])

	l.restart()
	l.breakBucket()
	l.expectAnswer(earliest, 0, l.epochs[0])
	l.broker.Bucket.Before(nil)
	l.deleteBelow(3)
	l.expectAnswer(earliest, 3, l.epochs[3])
}
