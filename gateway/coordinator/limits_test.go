package coordinator

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/classic"
	"github.com/varvelog/varve/gateway/group/consumer"
	"github.com/varvelog/varve/metadata/metadatatest"
	"github.com/varvelog/varve/metadata/model"
)

func TestOffsetsAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	config := testConfig()
	config.MaxOffsetBytes = 64 << 10
	n := start(t, metadatatest.URL(t), time.Minute, config)
	ctx, outsider, offset := t.Context(), group.Committer{Generation: -1}, n.topic("orders")
	commit := func(id string, metadataBytes int) error {
		offset.Metadata = strings.Repeat("m", metadataBytes)
		offset.Offset++
		return n.Commit(ctx, id, outsider, []model.GroupOffset{offset}, 0)
	}
	ok(t, commit("small", 0))
	// Commits that replace an offset use no room, however many there are.
	for range 40 {
		ok(t, commit("0", 4096))
	}
	for i := 1; i < 15; i++ {
		ok(t, commit(fmt.Sprint(i), 4096))
	}
	is(t, commit("refused", 4096), ErrOffsetsFull)
	is(t, n.CheckCommit(ctx, "refused", outsider, []model.GroupOffset{offset}), ErrOffsetsFull)
	is(t, commit("small", 4096), ErrOffsetsFull)
	must.Equal(t, "offsets of the refused group", 0, len(n.stored("refused")))

	ok(t, commit("0", 4096))
	must.Equal(t, "the offset of a group that had one", offset.Offset, n.stored("0")[0].Offset)
	ok(t, n.Delete(ctx, "1"))
	must.Eventually(t, "the deletion has made room", func() bool { return commit("refused", 4096) == nil })
}

func largeJoin(memberID string) classic.JoinRequest {
	req := joinRequest(time.Minute)
	req.MemberID, req.Protocols[0].Metadata = memberID, make([]byte, 100<<10)
	return req
}

func TestMembersAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	config := testConfig()
	config.MaxGroupStateBytes = 350 << 10
	n, ctx := start(t, metadatatest.URL(t), time.Minute, config), t.Context()
	var members []classic.JoinResult
	for i := range 3 {
		members = append(members, must.Get(n.Join(ctx, fmt.Sprint(i), largeJoin("")))(t))
	}
	_, err := n.Join(ctx, "refused", largeJoin(""))
	is(t, err, ErrGroupsFull)
	_, err = n.ConsumerHeartbeat(ctx, "refused", consumer.Heartbeat{
		Identity: group.Identity{MemberID: "m"}, Owned: []group.Partition{},
		TopicNames: []string{strings.Repeat("t", 60<<10)},
	})
	is(t, err, ErrGroupsFull)

	// A member that has joined can join again, but not grow without end.
	first := group.Identity{MemberID: members[0].MemberID}
	rejoined := must.Get(n.Join(ctx, "0", largeJoin(first.MemberID)))(t)
	_, err = n.Sync(ctx, "0", classic.SyncRequest{
		Identity: first, Generation: rejoined.Generation,
		Assignments: map[string][]byte{first.MemberID: make([]byte, 300<<10)},
	})
	is(t, err, ErrGroupsFull)

	must.Get(n.Leave(ctx, "0", []group.Identity{first}))(t)
	must.Get(n.Join(ctx, "refused", largeJoin("")))(t)
}

func TestMembersOnOtherBrokersCountTowardTheLimit(t *testing.T) {
	t.Parallel()
	config, url := testConfig(), metadatatest.URL(t)
	config.MaxGroupStateBytes = 150 << 10
	first, second := start(t, url, time.Minute, config), start(t, url, time.Minute, config)
	groupOf := func(n *node) (id string) {
		i := 0
		must.Eventually(t, "the broker serves a group", func() bool {
			i++
			id = fmt.Sprint(i)
			return n.member.View().Shards[model.ShardOf(id)].Leader == n.member.ID()
		})
		return id
	}
	must.Eventually(t, "the second broker has a member", func() bool {
		_, err := second.Join(t.Context(), groupOf(second), largeJoin(""))
		return err == nil
	})
	must.Eventually(t, "the first broker has let go of that group", func() bool {
		view := must.Get(first.member.Refresh(t.Context()))(t)
		return view.Shards[model.ShardOf(groupOf(second))].Leader == second.member.ID()
	})
	if _, err := first.Join(t.Context(), groupOf(first), largeJoin("")); !errors.Is(err, ErrGroupsFull) {
		t.Errorf("got %v", err)
	}
}
