package release

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

// The first release kept no history of leader epochs, and a restore brings none back.
func TestTheLogStartHasItsFirstRecordsEpoch(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		restored := f.bucketOnly(t)
		must(restored.varve("restore"))(t)
		for _, b := range []*brokertest.Broker{f.load(t, time.Minute).Start(), restored.Start()} {
			r := newReader(t, f.contents, b)
			for _, p := range f.Partitions {
				if len(p.below(p.Tiered)) > 0 {
					r.checkStartEpoch(p)
				}
			}
		}
	})
}

func (r reader) checkStartEpoch(p *partition) {
	from := map[string]map[int32]kgo.Offset{p.Topic: {p.Index: kgo.NewOffset().AtStart()}}
	fetched := asAdmin(r.broker, kgo.ConsumePartitions(from)).PollRecords(r.t.Context(), 1)
	ok(r.t, fetched.Err())
	start, _ := must(r.admin.ListStartOffsets(r.t.Context(), p.Topic))(r.t).Lookup(p.Topic, p.Index)
	same(r.t, "the epoch of the start of "+p.String(), start.LeaderEpoch, fetched.Records()[0].LeaderEpoch)
}
