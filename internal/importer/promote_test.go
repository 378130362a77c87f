package importer

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
)

func TestPromoteRefusesASourceThatGrows(t *testing.T) {
	f := newFixture(t)
	logs := f.create("orders", 2, nil)
	f.create("quiet", 1, nil)
	f.kafka.commit("billing", "orders", 0, "")
	must.Succeed(t, f.copyOnce())

	// The second record comes at the last moment, when the copy is whole and the groups are being read.
	for _, key := range []kmsg.Key{kmsg.DescribeConfigs, kmsg.OffsetFetch} {
		f.kafka.change(func() {
			f.kafka.onRequest = func(request kmsg.Request) {
				if request.Key() == key.Int16() {
					logs[1].add(values("late"))
					f.kafka.onRequest = nil
				}
			}
		})
		_, err := f.promote()
		requireText(t, "promote", err, "nothing was promoted", "still growing in orders/1 (+1); stop")
		must.Equal(t, "the topic that is quiet", Importing, f.status("quiet").State)
	}
}

func TestPromoteFinishesTheCopyAndIsSafeToRepeat(t *testing.T) {
	f := newFixture(t)
	log := f.create("orders", 1, nil)[0]
	f.add(log, values("a"))
	must.Succeed(t, f.copyOnce())
	f.create("later", 1, nil)
	f.add(log, values("b"), transactional(5, "open"))
	f.kafka.commit("billing", "orders", 2, "")
	must.Equal(t, "the lag", 2, f.status("orders").Lag)

	_, err := f.promote("later")
	requireText(t, "a topic that is not imported", err, "run 'varve import start' first")
	must.Equal(t, "the promotion", []Promotion{{Name: "orders", Ends: []int64{3}}}, must.Get(f.promote())(t))
	requireText(t, "the notes", f.notes, "not promoted: later", "still open in orders/0 from offset 2")
	must.Equal(t, "the group", commits{model.TopicPartition{Topic: "orders"}: {Offset: 2}},
		must.Get(f.here.Commits(t.Context(), "billing", false))(t))
	produced := must.Get(f.broker.Client().ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).First())(t)
	must.Equal(t, "the first offset after the abort's marker", 4, produced.Offset)
	must.Equal(t, "verify", Verification{Name: "orders", Records: 3, Differences: []string{}}, f.verify("orders"))

	f.add(log, values("from a straggler"))
	must.Succeed(t, f.copyOnce("orders"))
	must.Equal(t, "the second promotion", []Promotion{{Name: "orders", Ends: []int64{3}, Already: true}},
		must.Get(f.promote("orders"))(t))
	must.Equal(t, "the end", 5, f.span("orders", 0).End)
	const gain = "the source has gained offset 3 since the promotion"
	status := f.status("orders")
	must.Equal(t, "the state", Promoted, status.State)
	must.Equal(t, "the lag", 1, status.Lag)
	requireText(t, "status", status.Problems, gain)
	requireText(t, "verify", f.verify("orders").Differences, gain)
	requireText(t, "promote", f.notes, gain)
}
