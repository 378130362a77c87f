package cluster

import (
	"cmp"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// place returns the moves that spread seats evenly over brokers. It moves as
// few as it can, and among those prefers the ones that also spread each family,
// which is a topic's partitions. It is pure, so all brokers plan alike.
func place(brokers []model.SessionID, families [][]model.Leadership) []model.Move {
	if len(brokers) == 0 {
		return nil
	}
	p := newPlan(brokers, families)
	p.shed()
	p.fill()
	var moves []model.Move
	for f, family := range families {
		for s, seat := range family {
			if to := brokers[p.owners[f][s]]; to != seat.Leader {
				moves = append(moves, model.Move{ID: seat.ID, Epoch: seat.Epoch, To: to})
			}
		}
	}
	return moves
}

const nobody = -1

// plan names brokers by their position.
type plan struct {
	owners [][]int // by family and seat
	held   [][]int // by family and broker
	// spare is each broker's quota less its load.
	spare []int
}

func newPlan(brokers []model.SessionID, families [][]model.Leadership) *plan {
	p := &plan{owners: make([][]int, len(families)), held: make([][]int, len(families)), spare: make([]int, len(brokers))}
	loads := make([]int, len(brokers))
	total := 0
	for f, family := range families {
		p.owners[f], p.held[f] = make([]int, len(family)), make([]int, len(brokers))
		for s, seat := range family {
			owner := slices.Index(brokers, seat.Leader)
			p.owners[f][s] = owner
			if owner != nobody {
				p.held[f][owner]++
				loads[owner]++
			}
		}
		total += len(family)
	}
	// The fullest brokers get the quotas that are rounded up.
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

// shed takes seats from brokers above their quota: first those beyond a fair
// part of their family, then any.
func (p *plan) shed() {
	brokers := len(p.spare)
	for _, keep := range []func(size int) int{
		func(size int) int { return (size + brokers - 1) / brokers },
		func(size int) int { return size / brokers },
		func(int) int { return 0 },
	} {
		for f, owners := range p.owners {
			for s, b := range slices.Backward(owners) {
				if b != nobody && p.spare[b] < 0 && p.held[f][b] > keep(len(owners)) {
					owners[s] = nobody
					p.held[f][b]--
					p.spare[b]++
				}
			}
		}
	}
}

// fill gives each free seat to the broker with room that has the least of its
// family.
func (p *plan) fill() {
	for f, owners := range p.owners {
		for s := range owners {
			if owners[s] != nobody {
				continue
			}
			best := nobody
			for b, spare := range p.spare {
				if spare > 0 && (best == nobody || cmp.Or(p.held[f][b]-p.held[f][best], p.spare[best]-spare) < 0) {
					best = b
				}
			}
			owners[s] = best
			p.held[f][best]++
			p.spare[best]--
		}
	}
}

func (v *View) partitionSeats() [][]model.Leadership {
	topics := v.Topics()
	families := make([][]model.Leadership, len(topics))
	for i, t := range topics {
		families[i] = make([]model.Leadership, len(t.Partitions))
		for j, p := range t.Partitions {
			families[i][j] = p.Leadership
		}
	}
	return families
}
