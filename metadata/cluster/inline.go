package cluster

import (
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// ShareInlineRate publishes how many bytes a second this broker would like to
// commit inline, and returns its share of the cluster's budget. That is the lowest
// that any broker was given, so Postgres gets no more than each of them allows.
func (m *Member) ShareInlineRate(budget, demand int64) int64 {
	m.inlineDemand.Store(demand)
	brokers := m.View().Brokers
	for _, b := range brokers {
		if b.Settings != nil {
			budget = min(budget, b.Settings.InlineRate)
		}
	}
	return inlineShare(budget, m.ID(), demand, brokers)
}

// inlineShare divides budget so that small demands are met in full and large
// ones get equal parts of the rest. Demands count with room to grow, and what
// nobody wants is spread evenly.
func inlineShare(budget int64, self model.SessionID, demand int64, brokers []model.Broker) int64 {
	withRoom := func(demand int64) int64 { return demand + demand/2 + budget/int64(8*max(len(brokers), 1)) }
	mine := withRoom(demand)
	wants := []int64{mine}
	for _, b := range brokers {
		if b.Session != self {
			wants = append(wants, withRoom(b.InlineDemand))
		}
	}
	slices.Sort(wants)
	left := budget
	for i, want := range wants {
		if equalPart := left / int64(len(wants)-i); want >= equalPart {
			return min(mine, equalPart)
		}
		left -= want
	}
	return mine + left/int64(len(wants))
}
