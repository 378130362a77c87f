package assignor

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/gateway/group"
)

func topic(id byte, partitions int32) Topic {
	return Topic{ID: group.TopicID{id}, Partitions: partitions}
}

func subscribers(n int, topics ...Topic) []Member {
	return slices.Repeat([]Member{{Topics: topics}}, n)
}

func sizes(shares [][]group.Partition) []int {
	var n []int
	for _, share := range shares {
		n = append(n, len(share))
	}
	return n
}

func TestShareSizes(t *testing.T) {
	a, b := topic(1, 3), topic(2, 3)
	for name, tc := range map[string]struct {
		assign  Func
		members []Member
		want    []int
	}{
		"uniform leaves a spare member idle": {assignUniform, subscribers(3, topic(1, 2)), []int{1, 1, 0}},
		"uniform balances across topics":     {assignUniform, subscribers(2, a, b), []int{3, 3}},
		"uniform with unlike subscriptions": {
			assignUniform, []Member{{Topics: []Topic{a, b}}, {Topics: []Topic{a}}}, []int{3, 3},
		},
		"uniform without a subscription":   {assignUniform, []Member{{}, {Topics: []Topic{a}}}, []int{0, 3}},
		"range balances topic by topic":    {assignRange, subscribers(2, a, b), []int{4, 2}},
		"range leaves a spare member idle": {assignRange, subscribers(3, topic(1, 2)), []int{1, 1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := sizes(tc.assign(tc.members)); !slices.Equal(got, tc.want) {
				t.Errorf("sizes = %v, want %v", got, tc.want)
			}
		})
	}
}

func TestRangeCopartitions(t *testing.T) {
	a, b := topic(1, 5), topic(2, 5)
	var got [][]int32
	for _, share := range assignRange(subscribers(2, a, b)) {
		for _, topic := range group.ByTopic(share) {
			got = append(got, topic.Indexes)
		}
	}
	if diff := cmp.Diff([][]int32{{0, 1, 2}, {0, 1, 2}, {3, 4}, {3, 4}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAJoinMovesOnlyTheNewcomersShare(t *testing.T) {
	for _, name := range []string{"uniform", "range"} {
		var members []Member
		for range 30 {
			members = append(members, Member{Topics: []Topic{topic(1, 50), topic(2, 50)}})
			shares := Named(name)(members)
			for i, share := range shares {
				for _, p := range share {
					if i < len(members)-1 && !slices.Contains(members[i].Current, p) {
						t.Fatalf("%s: old member %d of %d gained %v", name, i, len(members), p)
					}
				}
				members[i].Current = share
			}
			if n := sizes(shares); slices.Max(n)-slices.Min(n) > 2 {
				t.Fatalf("%s: uneven shares %v", name, n)
			}
		}
	}
}

func TestRandomSubscriptions(t *testing.T) {
	seeds.Run(t, 60, func(t *testing.T, seed uint64) {
		rng := rand.New(rand.NewPCG(seed, 0))
		name := []string{"uniform", "range"}[seed%2]
		topics := []Topic{topic(1, 1), topic(2, 6), topic(3, 6), topic(4, 13)}
		members := make([]Member, 1+rng.IntN(7))
		for range 10 {
			m := &members[rng.IntN(len(members))]
			m.Topics = slices.DeleteFunc(slices.Clone(topics), func(Topic) bool { return rng.IntN(3) == 0 })
			shares := Named(name)(members)
			checkShares(t, name == "uniform", members, shares)
			for i := range members {
				members[i].Current = shares[i]
			}
			if diff := cmp.Diff(shares, Named(name)(members)); diff != "" {
				t.Fatalf("%s moved partitions for no reason: %s", name, diff)
			}
		}
	})
}

func checkShares(t *testing.T, balanced bool, members []Member, shares [][]group.Partition) {
	t.Helper()
	owner := map[group.Partition]int{}
	for i, share := range shares {
		for _, p := range share {
			_, taken := owner[p]
			if taken || !slices.ContainsFunc(members[i].Topics, func(t Topic) bool { return t.ID == p.Topic }) {
				t.Fatalf("member %d must not have %v", i, p)
			}
			owner[p] = i
		}
	}
	for i, m := range members {
		for _, topic := range m.Topics {
			for index := range topic.Partitions {
				o, ok := owner[group.Partition{Topic: topic.ID, Index: index}]
				if !ok || (balanced && len(shares[o]) > len(shares[i])+1) {
					t.Fatalf(
						"partition %d of topic %d is unassigned or misplaced in %v",
						index,
						topic.ID[0],
						sizes(shares),
					)
				}
			}
		}
	}
}
