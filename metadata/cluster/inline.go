package cluster

import (
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// ShareInlineRate publishes how many bytes a second this broker would like to commit inline, and returns its share of
// the cluster's budget. If brokers were started with different budgets, the lowest counts.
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

// inlineShare divides budget so that small demands are met in full and large ones get equal parts of the rest. Each
// demand is raised by a margin for growth, and what nobody wants is spread evenly.
func inlineShare(budget int64, self model.SessionID, demand int64, brokers []model.Broker) int64 {
	withMargin := func(demand int64) int64 { return demand + demand/2 + budget/int64(8*max(len(brokers), 1)) }
	mine := withMargin(demand)
	wants := []int64{mine}
	for _, b := range brokers {
		if b.Session != self {
			wants = append(wants, withMargin(b.InlineDemand))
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
