package checkpoint

import (
	"fmt"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/topicconfig"
)

const mib = 1 << 20

func TestAGiBOnThreeBrokersTakesFewPutsAtAnyWidth(t *testing.T) {
	const brokers = 3
	for _, partitions := range []int{3, 12, 15, 18, 100, 255, 1000, 10_000} {
		segments := make([]*Segment, partitions/brokers)
		for i := range segments {
			segments[i] = &Segment{Size: 1024 * mib / int64(partitions)}
		}
		// Each broker puts a serial, and then the data and the index of each object.
		if puts := brokers * (1 + 2*len(groupByObject(segments))); puts > 33 {
			t.Errorf("%d partitions take %d PUTs", partitions, puts)
		}
	}
}

func TestSegmentsShareAPackOnlyIfThatSparesThemARewrite(t *testing.T) {
	forever, week := topicconfig.Expiry{AfterMs: -1}, topicconfig.Expiry{AfterMs: 7 * 24 * 3600_000}
	bySize := topicconfig.Expiry{AfterMs: -1, Uneven: true}
	segments := []*Segment{
		{Size: 100, Expiry: forever},
		{Size: 5 * mib, Expiry: forever},
		{Size: 64 * mib, Expiry: forever},
		{Size: 60 * mib, Expiry: forever},
		{Size: 3 * mib, Expiry: week},
		{Size: 60 * mib, Expiry: week},
		{Size: 60 * mib, Expiry: week},
		{Size: 60 * mib, Expiry: week},
		{Size: 16 * mib, Expiry: bySize},
		{Size: 16 * mib, Expiry: bySize},
	}
	for i, s := range segments {
		s.Index = int32(i)
	}
	var got [][]int32
	for i, group := range groupByObject(segments) {
		got = append(got, nil)
		for _, s := range group {
			got[i] = append(got[i], s.Index)
		}
	}
	must.Equal(t, "objects", "[[0 4] [1 3] [2] [5 6] [7] [8] [9]]", fmt.Sprint(got))
}
