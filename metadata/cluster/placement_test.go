package cluster

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/varvelog/varve/base/testkit/seeds"
	"github.com/varvelog/varve/metadata/model"
)

const fixedSeeds = 500

func sessions(count int) []model.SessionID {
	ids := make([]model.SessionID, count)
	for i := range ids {
		ids[i][0] = byte(i + 1)
	}
	return ids
}

// randomLayout has leaderships led by brokers, and by a session that has gone.
func randomLayout(random *rand.Rand) (brokers []model.SessionID, sets [][]model.Leadership) {
	all := sessions(2 + random.IntN(6))
	leaders := all[:1+random.IntN(len(all))]
	var id int64
	for range random.IntN(6) {
		set := make([]model.Leadership, 1+random.IntN(12))
		for i := range set {
			id++
			set[i] = model.Leadership{ID: id, Leader: leaders[random.IntN(len(leaders))]}
		}
		sets = append(sets, set)
	}
	return all[1:], sets
}

// applyMoves applies the moves of leaderships whose leader passes from.
func applyMoves(sets [][]model.Leadership, moves []model.Move, from func(model.SessionID) bool) (moved int) {
	for _, set := range sets {
		for i, leadership := range set {
			if m := slices.IndexFunc(moves, func(m model.Move) bool { return m.ID == leadership.ID }); m >= 0 &&
				from(leadership.Leader) {
				set[i].Leader = moves[m].To
				moved++
			}
		}
	}
	return moved
}

func anyone(model.SessionID) bool { return true }

func loadsOf(brokers []model.SessionID, sets ...[]model.Leadership) []int {
	loads := make([]int, len(brokers))
	for _, leadership := range slices.Concat(sets...) {
		if b := slices.Index(brokers, leadership.Leader); b >= 0 {
			loads[b]++
		}
	}
	slices.Sort(loads)
	return loads
}

func TestPlacementIsEvenWithTheFewestMoves(t *testing.T) {
	seeds.Run(t, fixedSeeds, func(t *testing.T, seed uint64) {
		brokers, sets := randomLayout(rand.New(rand.NewPCG(seed, 0)))
		before, total := loadsOf(brokers, sets...), len(slices.Concat(sets...))
		moved := applyMoves(sets, place(brokers, sets), anyone)
		after := loadsOf(brokers, sets...)
		placed, couldStay := 0, 0
		for i := range after {
			placed, couldStay = placed+after[i], couldStay+min(before[i], after[i])
		}
		if placed != total || slices.Max(after)-slices.Min(after) > 1 || moved != total-couldStay {
			t.Fatalf("%d moves took %d leaderships from %v to %v", moved, total, before, after)
		}
		if again := place(brokers, sets); len(again) > 0 {
			t.Fatalf("an even layout has moves %v", again)
		}
	})
}

func TestPlacementConvergesWhenEachBrokerMovesItsOwn(t *testing.T) {
	seeds.Run(t, fixedSeeds, func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		brokers, sets := randomLayout(random)
		planned, moved := len(place(brokers, sets)), 0
		for moves := place(brokers, sets); len(moves) > 0 && moved <= planned; moves = place(brokers, sets) {
			mover := sessions(len(brokers) + 1)[random.IntN(len(brokers)+1)]
			moved += applyMoves(sets, moves, func(leader model.SessionID) bool { return leader == mover })
		}
		if moved != planned {
			t.Fatalf("a plan of %d moves took %d or more", planned, moved)
		}
	})
}

func TestNewBrokerTakesItsPartOfEachTopic(t *testing.T) {
	brokers := sessions(3)
	sets := make([][]model.Leadership, 4)
	for id := range int64(4 * 6) {
		sets[id/6] = append(sets[id/6], model.Leadership{ID: id})
	}
	for count := 1; count <= len(brokers); count++ {
		applyMoves(sets, place(brokers[:count], sets), anyone)
		for _, set := range sets {
			if loads := loadsOf(brokers[:count], set); slices.Min(loads) != slices.Max(loads) {
				t.Errorf("%d brokers share a topic as %v", count, loads)
			}
		}
	}
}

func TestInlineSharesKeepTheBudgetAndMeetSmallDemands(t *testing.T) {
	seeds.Run(t, fixedSeeds, func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		budget := random.Int64N(3) * random.Int64N(16<<20)
		var brokers []model.Broker
		for _, id := range sessions(1 + random.IntN(8)) {
			brokers = append(brokers, model.Broker{Session: id, InlineDemand: random.Int64N(1 << random.IntN(28))})
		}
		count, total := int64(len(brokers)), int64(0)
		for _, b := range brokers {
			share := inlineShare(budget, b.Session, b.InlineDemand, brokers)
			if total += share; share < min(b.InlineDemand, budget/count) || share < budget/(8*count) {
				t.Fatalf("a demand of %d got %d of %d among %d", b.InlineDemand, share, budget, count)
			}
		}
		if total > budget || total < budget-count {
			t.Fatalf("the shares of %d add up to %d", budget, total)
		}
	})
}
