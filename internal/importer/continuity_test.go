package importer

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// The first partition of a fetch fills it, so the others learn their log starts before they get a batch.
func TestALogStartInsideABatchSurvivesAFullFetch(t *testing.T) {
	f := newFixture(t)
	logs := f.create("wide", 2*workers, nil)
	const rate = 256 << 10
	f.kafka.change(func() {
		for _, log := range logs {
			log.add(values("deleted", "kept"))
			log.start = 1
		}
		logs[0].add(values(strings.Repeat("x", rate/3)))
	})
	im := f.importerWith(Options{Rate: rate})
	must.Get(im.Start(t.Context(), StartOptions{Once: true, Progress: ignoreProgress}))(t)
	for p, log := range logs {
		f.requireCopy("wide", int32(p), log)
	}
}

func TestEmptyFetchesFromAVarveAreNoGap(t *testing.T) {
	f := newFixture(t)
	log := f.create("prices", 1, compacted)[0]
	f.add(log, keyed("a=1"), keyed("b=1"))
	f.kafka.change(func() { f.kafka.isVarve, f.kafka.unread = true, emptyFetchesForGap })
	must.Succeed(t, f.copyOnce())
	f.requireCopy("prices", 0, log)

	f.kafka.change(func() { f.kafka.unread = math.MaxInt })
	_, err := f.importer().Verify(t.Context(), 0, ignoreProgress)
	requireText(t, "verify", err, "the source", "sends no records")
}

func TestAnEmptyFetchThatComesLateIsAnError(t *testing.T) {
	t.Parallel()
	k := startFakeKafka(t)
	k.change(func() {
		k.create("prices", 1, compacted)[0].add(keyed("a=1"))
		k.unread, k.onRequest = 1, func(request kmsg.Request) {
			if request.Key() == kmsg.Fetch.Int16() {
				time.Sleep(2100 * time.Millisecond)
			}
		}
	})
	source := connect(t, k.addr.String())
	layout, link := must.Get(source.Layout(t.Context()))(t), must.Get(source.NewLink())(t)
	defer link.Close()
	_, err := batchAt(t.Context(), link, layout, model.TopicPartition{Topic: "prices"}, 0)
	if err == nil || isFinal(err) {
		t.Errorf("got %v, want an error that is retried", err)
	}
}

// Another importer had fetched a batch before the source lost it, and stores it after this one has checked the copy.
func TestTheAppendOfAnotherImporterIsComparedWithTheSource(t *testing.T) {
	f := newFixture(t)
	producer := startVarveSource(f).Client()
	must.Succeed(t, f.source.CreateTopic(t.Context(), client.NewTopic{Name: "orders", Partitions: new(1)}))
	produce := func() { must.Succeed(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr()) }
	produce()
	f.follow()
	f.awaitSpan("orders", 0, 0, 1)

	lost := values("lost")
	lost.Assign(1, 0)
	here, link := must.Get(f.here.Layout(t.Context()))(t).Topics["orders"], must.Get(f.here.NewLink())(t)
	defer link.Close()
	must.Eventually(t, "the other importer has appended", func() bool {
		return link.Append(t.Context(), here.Leaders[0].Node, &importapi.AppendRequest{Topics: []importapi.AppendTopic{
			{TopicID: here.ID, Partitions: []importapi.AppendPartition{{From: 1, End: 2, Batches: lost}}},
		}})[0].End == 2
	})
	produce()
	produce()
	must.Eventually(t, "the importer stops or goes on",
		func() bool { return f.noted("Stopped orders/0") || f.span("orders", 0).End > 2 })
	must.Equal(t, "the copy", client.Span{End: 2}, f.span("orders", 0))
}

// A Kafka that crashes soon after DeleteRecords forgets it.
func TestACopyEndsAlthoughTheSourcesStartHasGoneBack(t *testing.T) {
	f := newFixture(t)
	log := f.create("orders", 1, nil)[0]
	f.kafka.change(func() {
		log.add(values("a"), values("b"))
		log.start = 1
		f.kafka.onRequest = func(request kmsg.Request) {
			if request.Key() == kmsg.Fetch.Int16() {
				log.start = 0
			}
		}
	})
	must.Succeed(t, f.copyOnce())
	must.Equal(t, "the end", 2, f.span("orders", 0).End)
}
