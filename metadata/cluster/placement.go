package cluster

import (
	"cmp"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// place returns the moves that spread leaderships evenly over brokers. A set is the partitions of one topic, or all
// group shards. place moves as few as it can, and among those prefers the moves that also spread each set evenly. It is
// pure, so brokers with the same view make the same plan.
func place(brokers []model.SessionID, sets [][]model.Leadership) []model.Move {
	if len(brokers) == 0 {
		return nil
	}
	p := newPlan(brokers, sets)
	p.unassignSurplus()
	p.assignLeaderless()
	var moves []model.Move
	for i, set := range sets {
		for j, leadership := range set {
			if to := brokers[p.leaders[i][j]]; to != leadership.Leader {
				moves = append(moves, model.Move{ID: leadership.ID, Epoch: leadership.Epoch, To: to})
			}
		}
	}
	return moves
}

const nobody = -1

// plan is a placement in the making. It names a broker by its position in the list of brokers.
type plan struct {
	leaders [][]int // the planned leader, by set and position in the set
	led     [][]int // how many leaderships are planned, by set and broker
	// spare is how many more leaderships each broker should have. It is negative for one that has too many.
	spare []int
}

func newPlan(brokers []model.SessionID, sets [][]model.Leadership) *plan {
	p := &plan{leaders: make([][]int, len(sets)), led: make([][]int, len(sets)), spare: make([]int, len(brokers))}
	loads := make([]int, len(brokers))
	total := 0
	for i, set := range sets {
		p.leaders[i] = make([]int, len(set))
		p.led[i] = make([]int, len(brokers))
		for j, leadership := range set {
			leader := slices.Index(brokers, leadership.Leader)
			p.leaders[i][j] = leader
			if leader != nobody {
				p.led[i][leader]++
				loads[leader]++
			}
		}
		total += len(set)
	}
	// Where the total does not divide evenly, the brokers that lead most already get the larger shares.
	byLoad := make([]int, len(brokers))
	for b := range byLoad {
		byLoad[b] = b
	}
	slices.SortStableFunc(byLoad, func(a, b int) int { return cmp.Compare(loads[b], loads[a]) })
	for rank, b := range byLoad {
		p.spare[b] = total/len(brokers) - loads[b]
		if rank < total%len(brokers) {
			p.spare[b]++
		}
	}
	return p
}

// unassignSurplus takes leaderships from the brokers that have too many: first from the sets of which they lead more
// than a fair part, and then from any.
func (p *plan) unassignSurplus() {
	brokers := len(p.spare)
	for _, keep := range []func(size int) int{
		func(size int) int { return (size + brokers - 1) / brokers },
		func(size int) int { return size / brokers },
		func(int) int { return 0 },
	} {
		for i, leaders := range p.leaders {
			for j, b := range slices.Backward(leaders) {
				if b != nobody && p.spare[b] < 0 && p.led[i][b] > keep(len(leaders)) {
					leaders[j] = nobody
					p.led[i][b]--
					p.spare[b]++
				}
			}
		}
	}
}

// assignLeaderless gives each leadership that has no leader to a broker that is below its share. Of those, it picks the
// one that leads the fewest of the same set.
func (p *plan) assignLeaderless() {
	for i, leaders := range p.leaders {
		for j := range leaders {
			if leaders[j] != nobody {
				continue
			}
			best := nobody
			for b, spare := range p.spare {
				if spare > 0 && (best == nobody || cmp.Or(p.led[i][b]-p.led[i][best], p.spare[best]-spare) < 0) {
					best = b
				}
			}
			leaders[j] = best
			p.led[i][best]++
			p.spare[best]--
		}
	}
}

// partitionSets returns the leaderships of each live topic.
func (v *View) partitionSets() [][]model.Leadership {
	topics := v.Topics()
	sets := make([][]model.Leadership, len(topics))
	for i, t := range topics {
		sets[i] = make([]model.Leadership, len(t.Partitions))
		for j, p := range t.Partitions {
			sets[i][j] = p.Leadership
		}
	}
	return sets
}
