package metadata

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// oddGroup is not valid Postgres text.
const oddGroup = "g\x00\xff'"

type groupFixture struct {
	*Database
	t     *testing.T
	shard model.Leadership
	topic model.TopicID
}

func newGroupFixture(t *testing.T) *groupFixture {
	store, err := Open(t.Context(), pgtest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	f := &groupFixture{Database: store, t: t, shard: model.Leadership{ID: model.ShardOf(oddGroup)}}
	f.topic = f.createOrders(store, make([]model.SessionID, 2))
	return f
}

// createOrders creates the topic "orders", with a partition for each of leaders.
func (f *groupFixture) createOrders(store *Database, leaders []model.SessionID) model.TopicID {
	f.t.Helper()
	settings := topicconfig.Store(nil, topicconfig.Forever)
	topic := model.NewTopic{ID: uuid.New(), Name: "orders", Settings: settings, Leaders: leaders}
	f.ok(store.Topics.Create(f.t.Context(), []model.NewTopic{topic})[0])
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

func (f *groupFixture) write(number, offset int64, state string) model.GroupWrite {
	g := model.Group{ID: oddGroup, Kind: "classic", ProtocolType: "\x00", State: state, Snapshot: []byte{1}}
	o := model.GroupOffset{Topic: f.topic, Partition: 1, Offset: offset, LeaderEpoch: 3, Metadata: "\x00\xfe"}
	return model.GroupWrite{
		Number:  number,
		Groups:  []model.SavedGroup{{Group: g, Shard: f.shard, Empty: state == "Empty"}},
		Commits: []model.OffsetCommit{{GroupOffset: o, Group: oddGroup, Shard: f.shard}},
	}
}

func (f *groupFixture) store(w model.GroupWrite) {
	f.t.Helper()
	held, err := f.Groups.Write(f.t.Context(), w)
	if err != nil || len(held) != 1 {
		f.t.Fatalf("held %v: %v", held, err)
	}
}

func (f *groupFixture) wantOffsets(want ...int64) {
	f.t.Helper()
	offsets, err := f.Offsets.Fetch(f.t.Context(), model.OffsetQuery{Group: oddGroup})
	f.ok(err)
	if got := column(offsets[0], func(o model.FetchedOffset) int64 { return o.Offset }); !cmp.Equal(
		got,
		append([]int64{}, want...),
	) {
		f.t.Fatalf("offsets = %v, want %v", got, want)
	}
}

func TestGroupsAndOffsetsKeepAnyBytes(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	w := f.write(1, 7, "Stable")
	f.store(w)
	groups, err := f.Groups.LoadShard(t.Context(), f.shard.ID)
	f.ok(err)
	if diff := cmp.Diff([]model.Group{w.Groups[0].Group}, groups); diff != "" {
		t.Error(diff)
	}
	offsets, err := f.Offsets.Fetch(
		t.Context(),
		model.OffsetQuery{
			Group: "other",
		},
		model.OffsetQuery{Group: oddGroup, Topics: []string{"orders", "\x00"}},
		model.OffsetQuery{Group: oddGroup, Topics: []string{}},
	)
	f.ok(err)
	wanted := [][]model.FetchedOffset{{}, {{GroupOffset: w.Commits[0].GroupOffset, TopicName: "orders"}}, {}}
	if diff := cmp.Diff(wanted, offsets); diff != "" {
		t.Error(diff)
	}
}

func TestAGroupWriteWaitsForAMoveAndLoses(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	f.store(f.write(1, 7, "Stable"))
	move, err := f.pool.Begin(t.Context())
	f.ok(err)
	_, err = move.Exec(t.Context(), `UPDATE group_shards SET leader_epoch = 1`)
	f.ok(err)
	result := make(chan map[int64]int32, 1)
	go func() {
		held, err := f.Groups.Write(t.Context(), f.write(2, 8, "Empty"))
		if err != nil {
			t.Error(err)
		}
		result <- held
	}()
	for blocked := false; !blocked && len(result) == 0; {
		f.ok(f.pool.QueryRow(t.Context(), `
SELECT EXISTS (SELECT FROM pg_stat_activity
 WHERE datname = current_database() AND wait_event_type = 'Lock')`).Scan(&blocked))
	}
	f.ok(move.Commit(t.Context()))
	if held := <-result; len(held) != 0 {
		t.Errorf("a deposed leader held %v", held)
	}
	if _, err := f.Groups.Delete(t.Context(), model.ShardWrite{Shard: f.shard, Number: 3}, oddGroup); !errors.Is(
		err,
		model.ErrFenced,
	) {
		t.Errorf("a deposed leader's deletion: %v", err)
	}
	f.wantOffsets(7)
	if g, err := f.Groups.Read(t.Context(), oddGroup); g.State != "Stable" {
		t.Errorf("group = %+v, %v", g, err)
	}
}

func TestALateGroupWriteChangesNothing(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	f.store(f.write(5, 7, "Stable"))
	f.store(f.write(4, 6, "Empty"))
	_, err := f.Groups.Delete(t.Context(), model.ShardWrite{Shard: f.shard, Number: 3}, oddGroup)
	f.ok(err)
	f.wantOffsets(7)
	if g, err := f.Groups.Read(t.Context(), oddGroup); g.State != "Stable" {
		t.Errorf("group = %+v, %v", g, err)
	}

	f.exec(`UPDATE group_shards SET leader_epoch = 1`)
	f.shard.Epoch = 1
	f.store(f.write(1, 2, "Stable"))
	f.wantOffsets(2)
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	t.Parallel()
	f := newGroupFixture(t)
	w := f.write(1, 7, "Empty")
	w.Groups = nil
	f.store(w)
	if groups, err := f.Groups.List(t.Context()); !cmp.Equal(groups, []model.Group{{ID: oddGroup}}) {
		t.Errorf("groups = %+v, %v", groups, err)
	}
	f.ok(f.Topics.Delete(t.Context(), []model.TopicID{f.topic})[0])
	f.createOrders(f.Database, make([]model.SessionID, 2))
	f.store(w)
	f.wantOffsets()
	if _, err := f.Groups.Read(t.Context(), oddGroup); !errors.Is(err, model.ErrUnknownGroup) {
		t.Errorf("ReadGroup: %v", err)
	}
}

func TestOffsetRetention(t *testing.T) {
	t.Parallel()
	const oldCommit = `UPDATE group_offsets SET committed_at = now() - interval '2h';`
	const oldGroup = `UPDATE groups SET empty_since = now() - interval '2h';`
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
		"own retention, longer": {
			age: oldCommit + oldGroup + `UPDATE group_offsets SET expires_at = now() + interval '1h'`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newGroupFixture(t)
			f.store(f.write(1, 7, "Empty"))
			f.exec(tc.age)
			ids, err := f.Offsets.GroupsWithExpired(t.Context(), time.Hour, "", 10)
			if err != nil || (len(ids) == 1) != (tc.gone || tc.keep) {
				t.Fatalf("groups with old offsets: %q, %v", ids, err)
			}
			var keep []model.TopicID
			if tc.keep {
				keep = append(keep, f.topic)
			}
			f.ok(f.Offsets.Expire(t.Context(), model.ShardWrite{Shard: f.shard, Number: 2}, oddGroup, time.Hour, keep))
			if tc.gone {
				f.wantOffsets()
			} else {
				f.wantOffsets(7)
			}
		})
	}
}
