package integration

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

func TestACommitPastTheClustersLimitIsRefused(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, func(c *broker.Config) { c.Groups.MaxOffsetBytes = 6000 })
	admin := kadm.NewClient(b.Client())
	must.Get(admin.CreateTopic(t.Context(), 1, -1, nil, "t"))(t)
	commit := func(group string, offset int64) error {
		large := kadm.OffsetsList{{Topic: "t", At: offset, LeaderEpoch: -1, Metadata: strings.Repeat("m", 4096)}}
		return admin.CommitAllOffsets(t.Context(), group, large.Offsets())
	}
	must.Succeed(t, commit("first", 1))
	if err := commit("second", 1); !errors.Is(err, kerr.InvalidCommitOffsetSize) {
		t.Errorf("got %v", err)
	}
	must.Succeed(t, commit("first", 2))
	must.Equal(t, "the stored offsets", 2, b.Int(`SELECT sum(committed_offset) FROM group_offsets`))
}
