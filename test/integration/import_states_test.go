package integration

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/metadata/access"
)

const journalCommit = "INSERT INTO journal ("

func (tp topic) awaitState(state importapi.State) {
	tp.t.Helper()
	brokertest.Eventually(tp.t, "the import's state changes", func() bool { return tp.describeImport().State == state })
}

func (tp topic) leaderEpoch(index int) int32 {
	tp.t.Helper()
	resp := brokertest.Do[*kmsg.MetadataResponse](tp.conn, metadataRequest(12, false, tp.name))
	return resp.Topics[0].Partitions[index].LeaderEpoch
}

func TestAnImportingTopicIsReadOnlyUntilItIsPromoted(t *testing.T) {
	t.Parallel()
	tp := beginImport(t, brokertest.Start(t), sourceTopic(1))
	tp.copyBatches(0, at(0, batchOf("a=1")))
	expectChanges := func(want *kerr.Error) {
		t.Helper()
		produced := tp.produce(tp.produceRequest(usualProduce, recordtest.Values("own")))[0]
		expectCode(t, "produce", produced.ErrorCode, want)
		tp.enrol(want)
		deleted := brokertest.Do[*kmsg.DeleteRecordsResponse](tp.conn, &kmsg.DeleteRecordsRequest{
			Topics: []kmsg.DeleteRecordsRequestTopic{
				{Topic: tp.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
			},
		})
		expectCode(t, "delete records", deleted.Topics[0].Partitions[0].ErrorCode, want)
		grown := brokertest.Do[*kmsg.CreatePartitionsResponse](tp.conn, &kmsg.CreatePartitionsRequest{
			TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: tp.name, Count: 2}},
		})
		expectCode(t, "add a partition", grown.Topics[0].ErrorCode, want)
	}
	expectChanges(kerr.PolicyViolation)
	expectCode(t, "promote too early", untilAnswered(t, tp.conn, tp.promoteRequest(2)).ErrorCode, importapi.ErrWrongEnd)
	tp.promote(1)
	expectChanges(nil)

	// The source has gained a record, which the promoted ends reveal and nothing can copy.
	tp.promote(1)
	expectCode(t, "append", tp.refusalOf(rangeOf(2, at(2, batchOf("b=2")))).ErrorCode, importapi.ErrNotImporting)
	again := tryBegin(t, tp.conn, sourceTopic(1))
	expectCode(t, "begin again", again.ErrorCode, nil)
	must.Equal(t, "the description", importapi.Topic{
		Topic: tp.name, TopicID: tp.id, Partitions: 2, State: importapi.Promoted, Source: kafkaSource, Ends: []int64{1},
	}, again)
}

func TestAnImportFollowsItsSourceAndNoOther(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	empty := createTopic(t, b, importedName, 1, "segment.ms", "5000")
	tp := beginImport(t, b, sourceTopic(2, "retention.ms", "5000"))
	must.Equal(t, "the adopted topic's id", empty.id, tp.id)
	const hasSettings = `SELECT count(*) FROM topics WHERE overrides = $1`
	must.Equal(t, "its settings", int64(1), b.Int(hasSettings, `{"retention.ms": "5000"}`))

	version := b.Int(`SELECT layout_version FROM cluster`)
	beginImport(t, b, sourceTopic(2, "retention.ms", "5000"))
	must.Equal(t, "the layout after a repeat", version, b.Int(`SELECT layout_version FROM cluster`))
	beginImport(t, b, sourceTopic(3, "retention.ms", "6000"))
	must.Equal(t, "its new settings", int64(1), b.Int(hasSettings, `{"retention.ms": "6000"}`))

	otherCluster, recreated := sourceTopic(3), sourceTopic(1)
	otherCluster.Source.ClusterID, recreated.Source.TopicID = "other", [16]byte{2}
	expectCode(t, "another cluster", tryBegin(t, tp.conn, otherCluster).ErrorCode, importapi.ErrOtherSource)
	expectCode(t, "another topic", tryBegin(t, tp.conn, recreated).ErrorCode, importapi.ErrOtherSource)
	expectCode(t, "fewer partitions", tryBegin(t, tp.conn, sourceTopic(2)).ErrorCode, kerr.InvalidPartitions)
	expectCode(t, "a bad setting", tryBegin(t, tp.conn, sourceTopic(3, "x", "y")).ErrorCode, kerr.InvalidConfig)
}

func TestATopicWithRecordsIsNeverTouched(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, importedName, 1)
	tp.store(recordtest.Values("own"))
	version := b.Int(`SELECT layout_version FROM cluster`)
	expectCode(t, "begin", tryBegin(t, tp.conn, sourceTopic(2)).ErrorCode, importapi.ErrHasRecords)
	expectCode(t, "append", tp.refusalOf(rangeOf(1, at(1, batchOf("a=1")))).ErrorCode, importapi.ErrNotImporting)
	must.Equal(t, "the layout", version, b.Int(`SELECT layout_version FROM cluster`))
}

// The producer's batch has its offset, and Postgres still has the topic empty when the adoption begins.
func TestAProducerThatGetsInFirstKeepsItsTopic(t *testing.T) {
	t.Parallel()
	b, proxy := startBehindProxy(t)
	producer := createTopic(t, b, importedName, 1)
	commit := proxy.HoldStatement(journalCommit)
	producer.conn.Send(producer.produceRequest(usualProduce, recordtest.Values("own")))
	commit.Await()

	b.Dial().Send(&importapi.BeginRequest{Topics: []importapi.BeginTopic{sourceTopic(2)}})
	tp := producer.on(b)
	tp.awaitState(importapi.Adopting)
	commit.Release()
	tp.awaitState(importapi.NotImported)
	must.Equal(t, "the partitions", int32(1), tp.describeImport().Partitions)
	tp.storeOwn(recordtest.Values("next"))
	tp.expect("own", "next")
}

// Another command's batch has its offset, and has not committed when the promotion compares the ends.
func TestAPromotionRecordsWhereTheCopyReallyEnds(t *testing.T) {
	t.Parallel()
	b, proxy := startBehindProxy(t)
	tp := beginImport(t, b, sourceTopic(1))
	commit := proxy.HoldStatement(journalCommit)
	tp.on(b).conn.Send(tp.appendRequest(rangeOf(0, at(0, sequenced(1, 0, 0, "straggler")))))
	commit.Await()

	b.Dial().Send(tp.promoteRequest(0))
	tp.awaitState(importapi.Promoting)
	commit.Release()
	tp.promote(1)
	tp.storeOwn(sequenced(1, 0, 0, "ours"))
	tp.expect("straggler", "ours")
}

func TestAPromotionOutlivesItsCommandAndItsBroker(t *testing.T) {
	t.Parallel()
	b, proxy := startBehindProxy(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, transactional(1, "a=open")))
	move := proxy.HoldStatement("UPDATE partitions led")
	b.Dial().Send(tp.promoteRequest(1))
	move.Await()
	proxy.SetDown(true)
	b.Crash()

	tp = tp.on(b.Start())
	tp.awaitState(importapi.Promoted)
	must.Equal(t, "a new batch's offset", int64(2), tp.storeOwn(recordtest.Values("own")))
}

func TestAStoppedPartitionSaysWhy(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	stop := func(reason string) {
		stops := []importapi.StopTopic{{Topic: tp.name, TopicID: tp.id, Stops: []importapi.Stop{{Reason: reason}}}}
		expectCode(t, "stop", untilAnswered(t, tp.conn, &importapi.StopRequest{Topics: stops}).ErrorCode, nil)
	}
	stop("truncated\x00\xff")
	stop("a later reason")
	b.Stop()
	tp = tp.on(restored(t, b)).served(1)
	must.Equal(t, "the stops", []importapi.Stop{{Reason: "truncated??"}}, tp.describeImport().Stops)
	expectCode(t, "append", tp.refusalOf(rangeOf(0, at(0, batchOf("a=1")))).ErrorCode, importapi.ErrStopped)
	expectCode(t, "promote", untilAnswered(t, tp.conn, tp.promoteRequest(0)).ErrorCode, importapi.ErrStopped)
	stop("")
	tp.copyBatches(0, at(0, batchOf("a=1")))
}

// A consumer brings a leader epoch from the source, with its committed offset or from the batches that it has read.
func TestLeaderEpochsStayAboveTheSources(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	createTopic(t, b, importedName, 1)
	source := sourceTopic(1)
	source.LeaderEpoch = 5000
	tp := beginImport(t, b, source)
	expectAbove := func(epoch int32, end int64) {
		t.Helper()
		current := tp.served(1).leaderEpoch(0)
		if current <= epoch {
			t.Fatalf("the leader epoch is %d, and the source's %d", current, epoch)
		}
		answer := tp.endOfEpoch(4, current, epoch)
		expectCode(t, "the end of the source's epoch", answer.ErrorCode, nil)
		must.Equal(t, "the end of the source's epoch", []int64{int64(epoch), end},
			[]int64{int64(answer.LeaderEpoch), answer.EndOffset})
	}
	expectAbove(5000, 0)
	must.Equal(t, "the epoch of the log's end", int32(-1), tp.offsetAt(7, 0, -1).LeaderEpoch)

	source.LeaderEpoch, source.Partitions = 10_000, 2
	beginImport(t, b, source)
	expectAbove(10_000, 0)
	if epoch := tp.leaderEpoch(1); epoch <= 10_000 {
		t.Errorf("the new partition has leader epoch %d", epoch)
	}

	batch := batchOf("a=1")
	batch.Assign(0, 20_000)
	expectCode(t, "a batch of a later epoch", tp.tryAppend(rangeOf(0, batch)).ErrorCode, kerr.NotLeaderForPartition)
	tp.copyBatches(0, batch)
	expectAbove(20_000, 1)
	tp.promote(1, 0)
	expectAbove(20_000, 1)
}

func TestARestoreDuringAnImportTruncatesNoConsumer(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	tp.copyBatches(0, at(0, batchOf("a=1")))
	b.Stop()
	tp = tp.on(restored(t, b)).served(1)
	tp.copyBatches(1, at(1, batchOf("b=2")))
	must.Equal(t, "the end of the source's epoch", int64(2), tp.endOfEpoch(4, -1, sourceEpoch).EndOffset)
	tp.promote(2)
	must.Equal(t, "that end after the promotion", int64(2), tp.endOfEpoch(4, -1, sourceEpoch).EndOffset)
}

func TestACopyThatARestoreHasLostBeginsAgain(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1))
	batch := at(10, batchOf("a=deleted", "b=kept"))
	r := rangeOf(0, batch)
	r.LogStart = 11
	tp.copyRange(r)
	b.Crash()
	saveCatalog(t, b)
	tp = tp.on(restored(t, b)).served(1)
	tp.copyRange(r)
	tp.expectBytes(11, batch)
}

// The topic's own records reach a segment long before the catalog is next due.
func TestARestoreKnowsOfAPromotionIfItHasRecordsFromAfterIt(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := beginImport(t, b, sourceTopic(1, "segment.ms", "1"))
	checkpointed := func(end int64) {
		brokertest.Eventually(t, "a checkpoint",
			func() bool { return b.Int(`SELECT tiered_end FROM partitions`) == end })
	}
	tp.copyBatches(0, at(0, recordtest.Values("theirs")))
	checkpointed(1)
	tp.promote(1)
	tp.storeOwn(recordtest.Values("ours"))
	checkpointed(2)
	b.Crash()
	described := tp.on(restored(t, b)).describeImport()
	must.Equal(t, "the state", importapi.Promoted, described.State)
	must.Equal(t, "the promoted ends", []int64{1}, described.Ends)
}

func TestNoImportBeginsBesideABrokerOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	b.Exec(`INSERT INTO sessions (id, place, addresses, peer_address, lease_expires, fenced)
	        VALUES (gen_random_uuid(), 'old', '{}', '', now(), true)`)
	expectCode(t, "begin", tryBegin(t, b.Dial(), sourceTopic(1)).ErrorCode, importapi.ErrOldBroker)
	must.Equal(t, "the topics", int64(0), b.Int(`SELECT count(*) FROM topics`))

	b.Exec(`UPDATE sessions SET lease_expires = now() - interval '1 hour' WHERE place = 'old'`)
	beginImport(t, b, sourceTopic(1))
	must.Equal(t, "the oldest migration that is admitted", int64(18), b.Int(`SELECT min_migration FROM cluster`))
}

func TestOnlyTheImportCommandIsToldOfItsAPIs(t *testing.T) {
	t.Parallel()
	conn := brokertest.Start(t).Dial()
	for name, want := range map[string]int{"apache-kafka-java": 0, importapi.ClientName: len(importapi.Keys)} {
		req := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: name, ClientSoftwareVersion: "1"}
		own := slices.DeleteFunc(brokertest.Do[*kmsg.ApiVersionsResponse](conn, req).ApiKeys,
			func(a kmsg.ApiVersionsResponseApiKey) bool { return a.ApiKey <= kmsg.MaxKey })
		must.Equal(t, "the keys that Kafka lacks, for "+name, want, len(own))
	}
}

func TestImportingNeedsARightOnTheCluster(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL, new(brokertest.Log).Collect)
	admin := b.Dial().Login(brokertest.Admin)
	onCluster := func(op access.Operation, user string) acl {
		right := onTopic(op, user, access.ClusterName)
		right.ResourceType = kmsg.ACLResourceTypeCluster
		return right
	}
	createUsers(t, admin, "writer", "watcher", "importer")
	grant(t, admin, onTopic(access.All, "writer", access.Wildcard),
		onCluster(access.Describe, "watcher"), onCluster(access.Alter, "importer"))
	for key, name := range importapi.Keys {
		req := importapi.NewRequest(key)
		must.Equal(t, name+" is refused before a login", true, closedAfter(b.Dial(), req))
		users := map[string]bool{"writer": false, "watcher": key == importapi.DescribeKey, "importer": true}
		for user, allowed := range users {
			must.Equal(t, name+" is denied to "+user, !allowed, denied(do(b.Dial().Login(user), req)))
		}
	}
	conn := b.Dial().Login("importer")
	topic{t, conn, importedName, tryBegin(t, conn, sourceTopic(1)).TopicID}.copyBatches(0, at(0, batchOf("a=1")))
}

func TestAnImportWorksBehindOneAddress(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t, func(c *broker.Config) { c.Advertise = []string{"localhost:9092"} })
	first, second := c.Start(), c.Start()
	tp := beginImport(t, first, sourceTopic(2))
	for index := range int32(2) {
		for offset, b := range []*brokertest.Broker{first, second} {
			r := rangeOf(int64(offset), at(int64(offset), batchOf("a=1")))
			r.Partition = index
			tp.on(b).copyRange(r)
		}
	}
	tp.on(second).promote(2, 2)
}
