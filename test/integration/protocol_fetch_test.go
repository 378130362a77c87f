package integration

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/tiering/bucket/buckettest"
)

func TestFetchAtTheEdgesOfTheLog(t *testing.T) {
	t.Parallel()
	tp := createTopic(t, brokertest.Start(t), "edges", 4)
	three := recordtest.Values("a", "b", "c")
	tp.store(three, three, three, three)
	req := tp.longPoll(1<<20, 1, 3, 4, -1, 0) // An error ends the wait.
	resp := brokertest.Do[*kmsg.FetchResponse](tp.conn, req)
	answers := resp.Topics[0].Partitions
	wanted := []*kerr.Error{nil, nil, kerr.OffsetOutOfRange, kerr.OffsetOutOfRange, kerr.UnknownTopicOrPartition}
	for i, want := range wanted {
		expectCode(t, "fetch", answers[i].ErrorCode, want)
		if answers[i].RecordBatches == nil || want == nil && answers[i].AbortedTransactions != nil ||
			(want != nil) != (answers[i].HighWatermark == -1) {
			t.Errorf("partition %d: %+v", i, answers[i])
		}
	}
	if got := valuesOf(t, answers[0].RecordBatches); len(got) != 3 || len(answers[1].RecordBatches) != 0 ||
		resp.SessionID != 0 {
		t.Errorf("a fetch from inside a batch gave %q, in session %d", got, resp.SessionID)
	}

	req.SessionID, req.SessionEpoch = 5, 1
	expectCode(t, "a session", brokertest.Do[*kmsg.FetchResponse](tp.conn, req).ErrorCode, kerr.FetchSessionIDNotFound)
	tp.id[0]++
	expectCode(t, "an unknown id", tp.fetch(tp.fetchRequest(13, 0))[0].ErrorCode, kerr.UnknownTopicID)
}

func TestFetchByteLimits(t *testing.T) {
	t.Parallel()
	tp := createTopic(t, brokertest.Start(t), "limits", 3)
	batch := recordtest.Values(strings.Repeat("x", 1000))
	for range 3 {
		tp.store(batch, batch, batch)
	}
	size := int32(len(batch))
	for name, tc := range map[string]struct {
		firstOffset   int64
		total, single int32
		want          []int
	}{
		"one batch above the limits, once":        {0, 1, 1, []int{1, 0, 0}},
		"for the first partition with records":    {3, 0, 0, []int{0, 1, 0}},
		"only the partitions' limit is too small": {0, 100 * size, 1, []int{1, 0, 0}},
		"whole batches within each limit":         {0, 100 * size, 3*size - 1, []int{2, 2, 2}},
		"spent in the order of the request":       {0, 4 * size, 100 * size, []int{3, 1, 0}},
	} {
		req := tp.fetchRequest(usualFetch, tc.firstOffset, 0, 0)
		req.MaxBytes = tc.total
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = tc.single
		}
		var got []int
		for _, answer := range tp.fetch(req) {
			got = append(got, len(valuesOf(t, answer.RecordBatches)))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %v batches, want %v", name, got, tc.want)
		}
	}
}

func TestConsumersThatStopReadingDoNotStallOthers(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, func(c *broker.Config) { c.Log.InlineRate = 0 })
	tp := createTopic(t, b, "stalled", 1, "max.message.bytes", "30000000")
	tp.store(recordtest.Values(strings.Repeat("x", 15<<20)))
	for range 8 {
		tp.store(recordtest.Values(strings.Repeat("y", 700<<10)))
	}
	req := tp.fetchRequest(usualFetch, 0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = 15 << 20

	// Four such answers leave enough of the memory pool for a small answer only. However slow the machine is, no
	// connection is closed unless another fetch waits for more memory than that.
	unread := map[*brokertest.Conn]int32{}
	for range 4 {
		conn, size := b.Dial(), int32(0)
		conn.Send(req)
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
			t.Fatal(err)
		}
		unread[conn] = size
	}
	req.Topics[0].Partitions[0].FetchOffset = 1
	if got := valuesOf(t, tp.fetch(req)[0].RecordBatches); len(got) == 0 {
		t.Error("another consumer got no records")
	}
	for conn, size := range unread {
		if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
			t.Errorf("it was served only after a slow one had been cut off: %v", err)
		}
	}
}

func TestLongPoll(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	producer := createTopic(t, b, "polled", 1)
	consumer, batch := producer.on(b), recordtest.Values("a")

	short := consumer.longPoll(1, 0)
	short.MaxWaitMillis = 10
	if answer := consumer.fetch(short)[0]; answer.ErrorCode != 0 || len(answer.RecordBatches) > 0 {
		t.Errorf("a poll that timed out gave %+v", answer)
	}

	poll, behind := consumer.longPoll(int32(3*len(batch)), 0), &kmsg.ApiVersionsRequest{}
	consumer.conn.Send(poll)
	consumer.conn.Send(behind)
	for range 3 {
		producer.store(batch)
	}
	answer := receive[*kmsg.FetchResponse](consumer, poll).Topics[0].Partitions[0]
	if got := valuesOf(t, answer.RecordBatches); len(got) != 3 {
		t.Errorf("a poll for three batches gave %q", got)
	}
	receive[*kmsg.ApiVersionsResponse](consumer, behind)

	poll = consumer.longPoll(1, 3)
	consumer.conn.Send(poll)
	deletion := &kmsg.DeleteTopicsRequest{Version: 3, TopicNames: []string{producer.name}, TimeoutMillis: 60_000}
	brokertest.Do[*kmsg.DeleteTopicsResponse](producer.conn, deletion)
	if receive[*kmsg.FetchResponse](consumer, poll).Topics[0].Partitions[0].ErrorCode == 0 {
		t.Error("a poll of a deleted topic ended with no error")
	}
	if again := createTopic(t, b, producer.name, 1); again.id == producer.id || again.store(batch) != 0 {
		t.Error("a topic that reuses a name is not a new one")
	}
}

func TestFailedReadIsRetriableAndSparesOtherPartitions(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "cold", 2)
	tp.store(recordtest.Values("in the bucket"), recordtest.Values("in the bucket"))
	b.Stop()
	tp = tp.on(b.Restart()).served(2)
	tp.store(recordtest.Values("on disk"), recordtest.Values("on disk"))

	b.Bucket.Before(func(context.Context, buckettest.Call) error { return errors.New("the bucket is down") })
	answers := tp.fetch(tp.fetchRequest(usualFetch, 0, 1))
	if code := answers[0].ErrorCode; code != 0 && code != kerr.NotLeaderForPartition.Code ||
		len(answers[0].RecordBatches) > 0 {
		t.Errorf("the partition in the bucket gave %+v", answers[0])
	}
	if got := valuesOf(t, answers[1].RecordBatches); !slices.Equal(got, []string{"on disk"}) {
		t.Errorf("the other partition gave %q", got)
	}
	expectCode(t, "a fetch alone", tp.fetch(tp.fetchRequest(usualFetch, 0))[0].ErrorCode, kerr.NotLeaderForPartition)
	expectCode(t, "a search by time", tp.offsetAt(7, 0, 0).ErrorCode, kerr.NotLeaderForPartition)
	b.Bucket.Before(nil)
	tp.expect("in the bucket", "on disk")
}

func TestListOffsets(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "times", 1)
	for _, times := range [][2]int64{{10, 30}, {20, 50}, {50, 40}} {
		tp.store(
			recordtest.Build(recordtest.Spec{Codec: record.Gzip}, recordtest.Item{Timestamp: times[0]},
				recordtest.Item{Timestamp: times[1]}),
		)
	}
	check := func(where string) {
		for asked, want := range map[int64][2]int64{
			-1: {6, -1},
			-2: {0, -1},
			-3: {3, 50},
			-4: {0, -1},
			-5: {-1, -1},
			0:  {0, 10},
			20: {1, 30},
			31: {3, 50},
			51: {-1, -1},
		} {
			for version := map[int64]int16{-3: 6, -4: 7, -5: 8}[asked] + 1; version <= 11; version++ {
				if got := tp.offsetAt(version, 0, asked); got.ErrorCode != 0 ||
					[2]int64{got.Offset, got.Timestamp} != want {
					t.Fatalf("%s, version %d, time %d: %+v, want %v", where, version, asked, got, want)
				}
			}
		}
	}
	check("on disk")
	b.Stop()
	tp = tp.on(b.Restart()).served(1)
	check("in the bucket")
	if got := tp.offsetAt(0, 0, -1).OldStyleOffsets; !slices.Equal(got, []int64{6}) {
		t.Errorf("version 0 gave %v", got)
	}
	expectCode(t, "a special time before its version", tp.offsetAt(6, 0, -3).ErrorCode, kerr.UnsupportedVersion)
}

func TestLeaderEpochs(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "epochs", 1)
	tp.store(edited(12, 0, 0, 0, 99))
	b.Crash()
	tp = tp.on(b.Restart()).served(1)
	tp.store(edited(12, 0, 0, 0, 99))

	described := brokertest.Do[*kmsg.MetadataResponse](tp.conn, metadataRequest(12, false, tp.name))
	epoch := described.Topics[0].Partitions[0].LeaderEpoch
	first, second, err := record.Next(tp.fetch(tp.fetchRequest(usualFetch, 0))[0].RecordBatches)
	got := []int32{first.LeaderEpoch(), record.Batch(second).LeaderEpoch(), epoch, tp.offsetAt(7, 0, -1).LeaderEpoch}
	if err != nil || !slices.Equal(got, []int32{0, 1, 1, 1}) {
		t.Errorf("two batches, Metadata and ListOffsets have epochs %v (%v)", got, err)
	}
	byEpoch := map[int32]*kerr.Error{-1: nil, 0: kerr.FencedLeaderEpoch, 1: nil, 2: kerr.UnknownLeaderEpoch}
	for current, want := range byEpoch {
		req := tp.fetchRequest(usualFetch, 0)
		req.Topics[0].Partitions[0].CurrentLeaderEpoch = current
		expectCode(t, "Fetch", tp.fetch(req)[0].ErrorCode, want)
		expectCode(t, "OffsetForLeaderEpoch", tp.endOfEpoch(2, current, 0).ErrorCode, want)
	}
	for version := range int16(5) {
		for epoch := range int32(2) {
			if got := tp.endOfEpoch(version, -1, epoch); got.EndOffset != 2 || version > 0 && got.LeaderEpoch != epoch {
				t.Errorf("version %d: epoch %d ends at %+v", version, epoch, got)
			}
		}
	}
}

func TestRaceDeposedLeaderAnswersFromMemory(t *testing.T) {
	t.Parallel()
	b, postgres := startBehindProxy(t)
	deposed := createTopic(t, b, "moved", 1)
	deposed.store(recordtest.Values("a"))

	// The broker loses Postgres while its lease is still valid by its own clock.
	postgres.SetDown(true)
	b.Exec(`UPDATE sessions SET fenced = true`)
	deposed.on(b.Start()).served(1).store(recordtest.Values("b", "c"))

	expectCode(t, "a fetch past its end", deposed.fetch(deposed.fetchRequest(usualFetch, 3))[0].ErrorCode,
		kerr.NotLeaderForPartition)
	expectCode(t, "the latest offset", deposed.offsetAt(7, 0, -1).ErrorCode, kerr.NotLeaderForPartition)
	expectCode(t, "the end of its epoch", deposed.endOfEpoch(4, -1, 0).ErrorCode, kerr.NotLeaderForPartition)
	deposed.name = "made elsewhere"
	expectCode(t, "a topic that it has not seen", deposed.fetch(deposed.fetchRequest(usualFetch, 0))[0].ErrorCode,
		kerr.NotLeaderForPartition)
	expectCode(t, "ApiVersions",
		brokertest.Do[*kmsg.ApiVersionsResponse](deposed.conn, &kmsg.ApiVersionsRequest{}).ErrorCode, nil)
}
