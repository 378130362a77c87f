//go:build integration

package differential

import "github.com/twmb/franz-go/pkg/kmsg"

type (
	quotaPart   = kmsg.AlterClientQuotasRequestEntryEntity
	quotaOp     = kmsg.AlterClientQuotasRequestEntryOp
	quotaFilter = kmsg.DescribeClientQuotasRequestComponent
)

func alterQuota(entity []quotaPart, ops ...quotaOp) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: entity, Ops: ops}}}
}

func describeQuotas(strict bool, filters ...quotaFilter) kmsg.Request {
	return &kmsg.DescribeClientQuotasRequest{Components: filters, Strict: strict}
}

// Quotas are set for a user who is named after the run, so that they slow no other case.
func ownUser(s *script) []quotaPart { return []quotaPart{{Type: "user", Name: &s.name}} }

func ownUserFilter(s *script) quotaFilter { return quotaFilter{EntityType: "user", Match: &s.name} }

func awaitQuotas(s *script, entities int) {
	s.await("the quotas to show", func() bool {
		described := s.try(describeQuotas(false, ownUserFilter(s))).(*kmsg.DescribeClientQuotasResponse)
		return len(described.Entries) == entities
	})
}

var produceQuota = quotaOp{Key: "producer_byte_rate", Value: 1000}

func alterClientQuotasCases(c *cases) {
	c.add("set and remove", func(s *script) {
		s.ask(alterQuota(ownUser(s), produceQuota))
		awaitQuotas(s, 1)
		s.ask(describeQuotas(true, ownUserFilter(s)))
		s.ask(alterQuota(ownUser(s), quotaOp{Key: produceQuota.Key, Remove: true}))
		awaitQuotas(s, 0)
	})
	c.add("validate only", func(s *script) {
		req := alterQuota(ownUser(s), produceQuota)
		req.ValidateOnly = true
		s.ask(req)
		s.ask(describeQuotas(true, ownUserFilter(s)))
	})
	for name, op := range map[string]quotaOp{
		"unknown key": {Key: "unknown", Value: 1},
		"zero":        {Key: produceQuota.Key},
		"fraction":    {Key: produceQuota.Key, Value: 1.5},
	} {
		c.add(name, func(s *script) { s.ask(alterQuota(ownUser(s), op)) })
	}
	for name, entity := range map[string][]quotaPart{
		"no entity": nil, "unknown entity type": {{Type: "unknown"}}, "empty name": {{Type: "user", Name: new("")}},
	} {
		c.add(name, func(s *script) { s.ask(alterQuota(entity, produceQuota)) })
	}
}

func describeClientQuotasCases(c *cases) {
	c.add("strict and not", func(s *script) {
		s.must(alterQuota(append(ownUser(s), quotaPart{Type: "client-id"}), produceQuota))
		awaitQuotas(s, 1)
		s.ask(describeQuotas(true, ownUserFilter(s)))
		s.ask(describeQuotas(false, ownUserFilter(s)))
		s.ask(
			describeQuotas(true, ownUserFilter(s),
				quotaFilter{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}),
		)
		s.ask(
			describeQuotas(true, ownUserFilter(s),
				quotaFilter{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeAny}),
		)
		s.ask(describeQuotas(true, ownUserFilter(s), quotaFilter{EntityType: "client-id", Match: new("other")}))
	})
	c.add("unknown entity type",
		func(s *script) { s.ask(describeQuotas(false, quotaFilter{EntityType: "unknown", Match: &s.name})) })
	c.add("repeated entity type", func(s *script) { s.ask(describeQuotas(false, ownUserFilter(s), ownUserFilter(s))) })
	c.add("exact with no name", func(s *script) { s.ask(describeQuotas(false, quotaFilter{EntityType: "user"})) })
}
