package integration

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestEachGroupOfAnOffsetFetchGetsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	tp := createTopic(t, b, "read", 1)
	admin := kadm.NewClient(b.Client())
	committed := map[string]int64{"all": 5, "named": 7}
	for group, offset := range committed {
		var offsets kadm.Offsets
		offsets.AddOffset("read", 0, offset, -1)
		must.Succeed(t, admin.CommitAllOffsets(t.Context(), group, offsets))
	}
	groups := brokertest.Do[*kmsg.OffsetFetchResponse](
		tp.conn,
		&kmsg.OffsetFetchRequest{Version: 8, Groups: []kmsg.OffsetFetchRequestGroup{
			{Group: strings.Repeat("g", 2000)},
			{Group: "all"},
			{Group: "named", Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "read", Partitions: []int32{0}}}},
		}},
	).Groups
	if len(groups) != 3 {
		t.Fatalf("the answer has %d groups", len(groups))
	}
	expectCode(t, "an id that is too long", groups[0].ErrorCode, kerr.InvalidGroupID)
	for _, g := range groups[1:] {
		if g.ErrorCode != 0 || len(g.Topics) != 1 || g.Topics[0].Partitions[0].Offset != committed[g.Group] {
			t.Errorf("got %+v, want offset %d", g, committed[g.Group])
		}
	}
}
