package importer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

var values = recordtest.Values

func TestCopiesEachKindOfLogByteForByte(t *testing.T) {
	f := newFixture(t)
	logs := f.create("logs", 6, compacted)
	f.create("__consumer_offsets", 1, compacted)
	f.kafka.change(func() {
		for _, log := range logs[1:] {
			log.epoch = 41
			log.add(keyed("a=1", "b=1"), keyed("c=1", "d=1"), keyed("a=2", "c=2"), keyed("e=1"))
		}
		logs[2].compact(0, 2, 3)
		logs[3].compact(6) // The last batch ends below the high watermark.
		logs[4].start = 3  // This is inside a batch.
		logs[5].start = 7
		f.kafka.throttled = 5 * emptyFetchesForGap
	})
	must.Succeed(t, f.copyOnce())
	for p, log := range logs {
		f.requireCopy("logs", int32(p), log)
	}
	layout := must.Get(f.here.Layout(t.Context()))(t)
	must.Equal(t, "the number of topics", 1, len(layout.Topics))
	if epoch := layout.Topics["logs"].Leaders[1].Epoch; epoch <= 41 {
		t.Errorf("the leader epoch is %d, and a consumer from the source may know of 41", epoch)
	}
	must.Equal(t, "verify", Verification{Name: "logs", Records: 21, Differences: []string{}}, f.verify("logs"))
}

// A rate makes fetches so small that most end in the middle of a batch, and many partitions get no whole one.
func TestCopiesBatchesThatFetchesCutShortAtTheRate(t *testing.T) {
	f := newFixture(t)
	logs := f.create("wide", 2*workers+1, nil)
	const rate, batchBytes = 512 << 10, 30 << 10
	for _, log := range logs {
		f.add(log, values(strings.Repeat("x", batchBytes)))
	}
	f.add(logs[0], values(strings.Repeat("y", rate/3)), values("z"))
	began := time.Now()
	im := f.importerWith(Options{Rate: rate})
	stored := must.Get(im.Start(t.Context(), StartOptions{Once: true, Progress: ignoreProgress}))(t)
	if allowed := rate/4 + rate*time.Since(began).Seconds(); float64(stored) > allowed {
		t.Errorf("it has copied %d bytes where the rate allows %.0f", stored, allowed)
	}
	for p, log := range logs {
		f.requireCopy("wide", int32(p), log)
	}
}

func TestFollowsRecordsLogStartsPartitionsAndTopics(t *testing.T) {
	f := newFixture(t)
	first := f.create("first", 1, nil)[0]
	f.add(first, values("a", "b"))
	f.follow()
	f.requireCopy("first", 0, first)

	grown, second := &fakeLog{}, f.create("second", 1, nil)[0]
	f.kafka.change(func() {
		first.epoch, first.start = 3, 1
		f.kafka.topics["first"].logs = append(f.kafka.topics["first"].logs, grown)
		for _, log := range []*fakeLog{first, grown, second} {
			log.add(values("c"))
		}
	})
	f.requireCopy("first", 0, first)
	f.requireCopy("first", 1, grown)
	f.requireCopy("second", 0, second)
}

func TestSeveralImportersStoreEachRecordOnce(t *testing.T) {
	f := newFixture(t)
	logs := f.create("shared", 4, nil)
	for i := range 40 {
		f.add(logs[i%len(logs)], values(fmt.Sprint(i), strings.Repeat("x", 10<<10)))
	}
	var all errgroup.Group
	for _, rate := range []int64{0, 256 << 10, 512 << 10} {
		im := f.importerWith(Options{Rate: rate})
		all.Go(func() error {
			_, err := im.Start(t.Context(), StartOptions{Once: true, Progress: ignoreProgress})
			return err
		})
	}
	must.Succeed(t, all.Wait())
	for p, log := range logs {
		f.requireCopy("shared", int32(p), log)
	}
}

// accidents are what can happen to a source whose partition has been copied up to offset 4, in batches of two.
var accidents = map[string]struct {
	happen func(k *fakeKafka, topic string, log *fakeLog)
	reason string
}{
	"expired": {func(_ *fakeKafka, _ string, log *fakeLog) {
		log.add(values("lost", "lost"), values("kept"))
		log.start = 6
	}, "deleted offsets 4 to 5 before the copy reached them"},
	"truncated": {func(_ *fakeKafka, _ string, log *fakeLog) {
		log.epoch++
		log.truncate(2)
	}, "has lost offsets 2 to 3"},
	"regrown": {func(_ *fakeKafka, _ string, log *fakeLog) {
		log.epoch++
		log.truncate(2)
		log.add(values("other", "other"), values("more"))
	}, "other records at offset 3"},
	"regrown-across-the-end": {func(_ *fakeKafka, _ string, log *fakeLog) {
		log.epoch++
		log.truncate(2)
		log.add(values("other", "other", "more"))
	}, "other records at offset 3"},
	"recreated": {func(k *fakeKafka, topic string, _ *fakeLog) {
		k.create(topic, 2, nil)[0].add(values("new", "new"), values("new", "new"), values("more"))
	}, "other records at offset 3"},
	"old-format": {func(_ *fakeKafka, _ string, log *fakeLog) {
		old := values("from Kafka 0.10")
		old[16] = 1
		log.add(old)
	}, "from offset 4 on are in format 1"},
}

func TestStopsAPartitionWhoseSourceNoLongerGoesOnFromTheCopy(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"while following", "between two runs"} {
		t.Run(when, func(t *testing.T) {
			f := newFixture(t)
			logs := map[string]*fakeLog{}
			for name := range accidents {
				logs[name] = f.create(name, 2, nil)[0]
				f.add(logs[name], values("a", "b"), values("c", "d"))
			}
			stop := f.follow()
			for name := range accidents {
				f.awaitSpan(name, 0, 0, 4)
			}
			if when == "between two runs" {
				stop()
			}
			f.kafka.change(func() {
				for name, accident := range accidents {
					accident.happen(f.kafka, name, logs[name])
					f.kafka.topics[name].logs[1].add(values("the other partition goes on"))
				}
			})
			if when == "between two runs" {
				requireText(t, "the second run", f.copyOnce(), "the copy is incomplete", "regrown/0 is stopped")
			}
			for name, accident := range accidents {
				must.Eventually(t, name+" is said to be stopped",
					func() bool { return f.noted("Stopped " + name + "/0") })
				f.awaitSpan(name, 1, 0, 1)
				status := f.status(name)
				must.Equal(t, name, Stopped, status.State)
				requireText(t, name, status.Problems, accident.reason)
				must.Equal(t, name, client.Span{End: 4}, f.span(name, 0))
			}
			_, err := f.promote()
			requireText(t, "promote", err, "nothing was promoted", "expired/0 is stopped", "--as-is")
		})
	}
}

func TestResumeGivesUpOnlyWhatTheSourceHasDeleted(t *testing.T) {
	f := newFixture(t)
	logs := map[string]*fakeLog{}
	for _, name := range []string{"expired", "regrown"} {
		logs[name] = f.create(name, 1, nil)[0]
		f.add(logs[name], values("a", "b"), values("c", "d"))
	}
	must.Succeed(t, f.copyOnce())
	f.kafka.change(func() {
		for name, log := range logs {
			accidents[name].happen(f.kafka, name, log)
		}
	})
	requireText(t, "the second run", f.copyOnce(), "expired/0 is stopped")

	_, err := f.importer().Start(t.Context(), StartOptions{Once: true, Resume: true, Progress: ignoreProgress})
	requireText(t, "resuming", err, "incomplete: regrown/0 is stopped")
	f.requireCopy("expired", 0, logs["expired"])
	if !f.noted("Skipped offsets 4 to 5 of expired/0") {
		t.Errorf("the skip is not among the notes: %q", f.notes)
	}

	promotions := must.Get(f.importer("regrown").PromoteAsIs(t.Context()))(t)
	must.Equal(t, "the promotion as is", []Promotion{{Name: "regrown", Ends: []int64{4}}}, promotions)
}

func TestPassesOverWhatStreamsHasPurgedFromARepartitionTopic(t *testing.T) {
	f := newFixture(t)
	const topic = "app-totals-repartition"
	log := f.create(topic, 1, map[string]string{"retention.ms": "-1"})[0]
	f.add(log, values("a", "b"), values("c"), transactional(7, "its marker is purged"))
	must.Succeed(t, f.copyOnce())
	f.kafka.change(func() { accidents["expired"].happen(f.kafka, topic, log) })
	must.Succeed(t, f.copyOnce())
	f.requireCopy(topic, 0, log)
	p := model.TopicPartition{Topic: topic}
	must.Equal(t, "the stable end", log.end, must.Get(f.here.StableEnds(t.Context(), []model.TopicPartition{p}))(t)[p])
	if !f.noted("Passing over the records of " + topic) {
		t.Errorf("the skip is not among the notes: %q", f.notes)
	}
}

func TestSaysWhenCompactionHasOvertakenTheCopy(t *testing.T) {
	f := newFixture(t)
	logs := f.create("prices", 2, compacted)
	f.add(logs[0], keyed("a=1"))
	f.add(logs[1], transactional(7, "aborted"))
	must.Succeed(t, f.copyOnce())
	must.Equal(t, "a warning too early", false, f.noted("tombstones"))
	f.kafka.change(func() {
		lastYear := recordtest.Item{Key: []byte("b"), Timestamp: time.Now().AddDate(-1, 0, 0).UnixMilli()}
		logs[0].add(keyed("a"), recordtest.Build(recordtest.Spec{}, lastYear))
		logs[0].compact(0, 1)
		// Without its marker, the aborted record would be committed with the producer's next transaction.
		logs[1].compact(0)
		logs[1].add(emptied(record.Marker(7, 0, false, 1)), transactional(7, "next"), record.Marker(7, 0, true, 1))
	})
	requireText(t, "the second run", f.copyOnce(), "incomplete: prices/1 is stopped", "marker")
	requireText(t, "the notes", f.notes, "it may miss tombstones")
}

func TestANewCopyBeginsWhereverRetentionHasGot(t *testing.T) {
	f := newFixture(t)
	log := f.create("expiring", 1, nil)[0]
	f.add(log, values("a"), values("b"), values("c"))
	f.kafka.change(func() {
		f.kafka.onRequest = func(request kmsg.Request) {
			if request.Key() == kmsg.Fetch.Int16() {
				log.start = 2
			}
		}
	})
	must.Succeed(t, f.copyOnce())
	f.requireCopy("expiring", 0, log)
}

func TestLeavesATopicWithRecordsOfItsOwnAndAdoptsAnEmptyOne(t *testing.T) {
	f := newFixture(t)
	logs := map[string]*fakeLog{}
	for _, name := range []string{"own", "empty"} {
		logs[name] = f.create(name, 1, map[string]string{"segment.ms": "12345"})[0]
		f.add(logs[name], values("a", "b"))
		must.Succeed(t, f.here.CreateTopic(t.Context(), client.NewTopic{Name: name, Partitions: new(1)}))
	}
	producer := f.broker.Client()
	must.Succeed(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "own"}).FirstErr())

	requireText(t, "the copy", f.copyOnce(), "own: it has records of its own")
	f.requireCopy("empty", 0, logs["empty"])
	must.Equal(t, "the topic's own records", client.Span{End: 1}, f.span("own", 0))
	must.Equal(t, "its settings", map[string]string{}, f.settings("own"))
	requireText(t, "a producer", producer.ProduceSync(t.Context(), &kgo.Record{Topic: "empty"}).FirstErr(), "POLICY")
}

func TestATopicKeepsTheRetentionThatItInheritsAtTheSource(t *testing.T) {
	f := newFixture(t, func(c *broker.Config) { c.Gateway.DefaultRetentionMs = (7 * 24 * time.Hour).Milliseconds() })
	log := f.create("history", 1, map[string]string{"message.downconversion.enable": "false"})[0]
	old := recordtest.Build(recordtest.Spec{Codec: record.Gzip},
		recordtest.Item{Value: []byte("from 1970"), Timestamp: 1})
	f.add(log, old)
	f.kafka.change(func() { f.kafka.topics["history"].inherited["retention.ms"] = "-1" })
	f.kafka.commit("readers", "history", 1, "")

	plan := must.Get(f.importer().Plan(t.Context()))(t)
	size := int64(len(old))
	must.Equal(t, "the plan",
		[]PlannedTopic{{Name: "history", State: NotStarted, Partitions: 1, Offsets: 1, Bytes: &size}}, plan.Topics)
	must.Equal(t, "its groups", 1, plan.Groups)
	requireText(t, "its notes", plan.Notes, "message.downconversion.enable=false, which Varve lacks, of history",
		"quotas, which the source does not show", "passwords")
	must.Equal(t, "the topics after the plan", 0, len(must.Get(f.here.Layout(t.Context()))(t).Topics))

	must.Succeed(t, f.copyOnce())
	must.Equal(t, "the settings", map[string]string{"retention.ms": "-1"}, f.settings("history"))
	f.kafka.change(func() { f.kafka.topics["history"].own = map[string]string{"retention.bytes": "1000000"} })
	must.Get(f.promote())(t)
	must.Equal(t, "the settings at the promotion",
		map[string]string{"retention.ms": "-1", "retention.bytes": "1000000"}, f.settings("history"))
}

func TestGroupOffsetsAreClampedAndNeverUndoProgressHere(t *testing.T) {
	f := newFixture(t)
	f.add(f.create("orders", 1, nil)[0], values("a", "b", "c", "d"))
	f.kafka.commit("early", "orders", 1, "")
	must.Succeed(t, f.copyOnce())
	p := model.TopicPartition{Topic: "orders"}
	must.Succeed(t, f.here.SetCommits(t.Context(), "early", commits{p: {Offset: 3}}))
	member := f.broker.Client(kgo.ConsumerGroup("joined"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	must.Succeed(t, member.PollFetches(t.Context()).Err())

	f.kafka.commit("early", "orders", 2, "")
	f.kafka.commit("joined", "orders", 2, "")
	f.kafka.commit("streams", "orders", 2, "stream time")
	f.kafka.commit("beyond", "orders", 9, "of a later record")
	f.kafka.commit("elsewhere", "not-imported", 1, "")
	must.Succeed(t, f.copyOnce())
	for group, want := range map[string]commits{
		"early": {p: {Offset: 3}}, "streams": {p: {Offset: 2, Metadata: "stream time"}}, "beyond": {p: {Offset: 4}},
	} {
		must.Equal(t, group, want, must.Get(f.here.Commits(t.Context(), group, false))(t))
	}
	must.Equal(t, "the status", []GroupStatus{
		{Name: "beyond", Behind: 5},
		{Name: "early", Ahead: 1},
		{Name: "joined", Behind: 2, Members: 1},
		{Name: "streams"},
	}, must.Get(f.importer().Status(t.Context(), 0))(t).Groups)

	must.Get(f.promote())(t)
	requireText(t, "the notes", f.notes, "group joined, for as long as it has members", "group early is further here")
	must.Succeed(t, f.here.SetCommits(t.Context(), "streams", commits{p: {Offset: 0}}))
	must.Get(f.promote())(t)
	must.Succeed(t, f.copyOnce())
	must.Equal(t, "a group that was reset after the promotion", commits{p: {Offset: 0}},
		must.Get(f.here.Commits(t.Context(), "streams", false))(t))
}

func TestStopsATopicThatAnotherVarveHasRecreated(t *testing.T) {
	f := newFixture(t)
	other := startVarveSource(f)
	fill := func(records int) {
		must.Succeed(t, f.source.CreateTopic(t.Context(), client.NewTopic{Name: "orders", Partitions: new(1)}))
		producer := other.Client()
		for range records {
			must.Succeed(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
		}
	}
	fill(2)
	must.Succeed(t, f.copyOnce())
	must.Equal(t, "verify", Verification{Name: "orders", Records: 2, Differences: []string{}}, f.verify("orders"))
	must.Succeed(t, f.source.DeleteTopics(t.Context(), []string{"orders"}, func(string) {}))
	requireText(t, "without the topic", f.copyOnce(), isGone)
	fill(3)
	requireText(t, "with a new one", f.copyOnce(), wasRecreated)
	must.Equal(t, "the copy", client.Span{End: 2}, f.span("orders", 0))
}
