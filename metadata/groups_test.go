package metadata

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/varvelog/varve/internal/testkit/pgtest"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// oddGroup is not valid Postgres text.
const oddGroup = "g\x00\xff'"

type groupFixture struct {
	*Store
	t     *testing.T
	shard Seat
	topic TopicID
}

func newGroupFixture(t *testing.T) *groupFixture {
	store, err := Open(t.Context(), pgtest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	f := &groupFixture{Store: store, t: t, shard: Seat{ID: ShardOf(oddGroup)}}
	f.topic = f.createOrders(store, make([]SessionID, 2))
	return f
}

// createOrders creates the topic "orders", with a partition for each of leaders.
func (f *groupFixture) createOrders(store *Store, leaders []SessionID) TopicID {
	f.t.Helper()
	settings := topicconfig.Store(nil, topicconfig.Forever)
	topic := NewTopic{ID: uuid.New(), Name: "orders", Settings: settings, Leaders: leaders}
	f.ok(store.CreateTopics(f.t.Context(), []NewTopic{topic})[0])
	return topic.ID
}

func (f *groupFixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *groupFixture) exec(sql string) {
	f.t.Helper()
	_, err := f.pool.Exec(f.t.Context(), sql)
	f.ok(err)
}

func (f *groupFixture) write(number, offset int64, state string) GroupWrite {
	g := Group{ID: oddGroup, Kind: "classic", ProtocolType: "\x00", State: state, Snapshot: []byte{1}}
	o := GroupOffset{Topic: f.topic, Partition: 1, Offset: offset, LeaderEpoch: 3, Metadata: "\x00\xfe"}
	return GroupWrite{
		Number:  number,
		Groups:  []SavedGroup{{Group: g, Shard: f.shard, Empty: state == "Empty"}},
		Commits: []OffsetCommit{{GroupOffset: o, Group: oddGroup, Shard: f.shard}},
	}
}

func (f *groupFixture) store(w GroupWrite) {
	f.t.Helper()
	held, err := f.WriteGroups(f.t.Context(), w)
	if err != nil || len(held) != 1 {
		f.t.Fatalf("held %v: %v", held, err)
	}
}

func (f *groupFixture) wantOffsets(want ...int64) {
	f.t.Helper()
	offsets, err := f.FetchOffsets(f.t.Context(), OffsetQuery{Group: oddGroup})
	f.ok(err)
	if got := column(offsets[0], func(o FetchedOffset) int64 { return o.Offset }); !cmp.Equal(got, append([]int64{}, want...)) {
		f.t.Fatalf("offsets = %v, want %v", got, want)
	}
}

func TestGroupsAndOffsetsKeepAnyBytes(t *testing.T) {
	f := newGroupFixture(t)
	w := f.write(1, 7, "Stable")
	f.store(w)
	groups, err := f.LoadGroups(t.Context(), f.shard.ID)
	f.ok(err)
	if diff := cmp.Diff([]Group{w.Groups[0].Group}, groups); diff != "" {
		t.Error(diff)
	}
	offsets, err := f.FetchOffsets(t.Context(),
		OffsetQuery{Group: "other"}, OffsetQuery{oddGroup, []string{"orders", "\x00"}}, OffsetQuery{oddGroup, []string{}})
	f.ok(err)
	if diff := cmp.Diff([][]FetchedOffset{{}, {{w.Commits[0].GroupOffset, "orders"}}, {}}, offsets); diff != "" {
		t.Error(diff)
	}
}

func TestAGroupWriteWaitsForAMoveAndLoses(t *testing.T) {
	f := newGroupFixture(t)
	f.store(f.write(1, 7, "Stable"))
	move, err := f.pool.Begin(t.Context())
	f.ok(err)
	_, err = move.Exec(t.Context(), `UPDATE group_shards SET leader_epoch = 1`)
	f.ok(err)
	result := make(chan map[int64]int32, 1)
	go func() {
		held, err := f.WriteGroups(t.Context(), f.write(2, 8, "Empty"))
		if err != nil {
			t.Error(err)
		}
		result <- held
	}()
	for blocked := false; !blocked && len(result) == 0; {
		f.ok(f.pool.QueryRow(t.Context(), `
SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')`).Scan(&blocked))
	}
	f.ok(move.Commit(t.Context()))
	if held := <-result; len(held) != 0 {
		t.Errorf("a deposed leader held %v", held)
	}
	if _, err := f.DeleteGroup(t.Context(), ShardWrite{f.shard, 3}, oddGroup); !errors.Is(err, ErrFenced) {
		t.Errorf("a deposed leader's deletion: %v", err)
	}
	f.wantOffsets(7)
	if g, err := f.ReadGroup(t.Context(), oddGroup); g.State != "Stable" {
		t.Errorf("group = %+v, %v", g, err)
	}
}

func TestALateGroupWriteChangesNothing(t *testing.T) {
	f := newGroupFixture(t)
	f.store(f.write(5, 7, "Stable"))
	f.store(f.write(4, 6, "Empty"))
	_, err := f.DeleteGroup(t.Context(), ShardWrite{f.shard, 3}, oddGroup)
	f.ok(err)
	f.wantOffsets(7)
	if g, err := f.ReadGroup(t.Context(), oddGroup); g.State != "Stable" {
		t.Errorf("group = %+v, %v", g, err)
	}

	f.exec(`UPDATE group_shards SET leader_epoch = 1`)
	f.shard.Epoch = 1
	f.store(f.write(1, 2, "Stable"))
	f.wantOffsets(2)
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	f := newGroupFixture(t)
	w := f.write(1, 7, "Empty")
	w.Groups = nil
	f.store(w)
	if groups, err := f.ListGroups(t.Context()); !cmp.Equal(groups, []Group{{ID: oddGroup}}) {
		t.Errorf("groups = %+v, %v", groups, err)
	}
	f.ok(f.DeleteTopics(t.Context(), []TopicID{f.topic})[0])
	f.createOrders(f.Store, make([]SessionID, 2))
	f.store(w)
	f.wantOffsets()
	if _, err := f.ReadGroup(t.Context(), oddGroup); !errors.Is(err, ErrUnknownGroup) {
		t.Errorf("ReadGroup: %v", err)
	}
}

func TestOffsetRetention(t *testing.T) {
	const oldCommit, oldGroup = `UPDATE group_offsets SET committed_at = now() - interval '2h';`, `UPDATE groups SET empty_since = now() - interval '2h';`
	for name, tc := range map[string]struct {
		age        string
		keep, gone bool
	}{
		"old commit, long empty":   {age: oldCommit + oldGroup, gone: true},
		"old commit, lately empty": {age: oldCommit},
		"new commit, long empty":   {age: oldGroup},
		"old commit, no members":   {age: oldCommit + `DELETE FROM groups`, gone: true},
		"subscribed":               {age: oldCommit + oldGroup, keep: true},
		"own retention, passed":    {age: `UPDATE group_offsets SET expires_at = now()`, gone: true},
		"own retention, longer":    {age: oldCommit + oldGroup + `UPDATE group_offsets SET expires_at = now() + interval '1h'`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newGroupFixture(t)
			f.store(f.write(1, 7, "Empty"))
			f.exec(tc.age)
			ids, err := f.GroupsWithOldOffsets(t.Context(), time.Hour, "", 10)
			if err != nil || (len(ids) == 1) != (tc.gone || tc.keep) {
				t.Fatalf("groups with old offsets: %q, %v", ids, err)
			}
			var keep []TopicID
			if tc.keep {
				keep = append(keep, f.topic)
			}
			f.ok(f.ExpireOffsets(t.Context(), ShardWrite{f.shard, 2}, oddGroup, time.Hour, keep))
			if tc.gone {
				f.wantOffsets()
			} else {
				f.wantOffsets(7)
			}
		})
	}
}
