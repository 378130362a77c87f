package security

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
)

// These are Kafka's types of entity. Varve keeps no quotas for IP addresses.
const (
	userEntity   = "user"
	clientEntity = "client-id"
	ipEntity     = "ip"
)

type (
	quotaFilter = kmsg.DescribeClientQuotasRequestComponent
	entityPart  = kmsg.DescribeClientQuotasResponseEntryEntity
)

func authorizeDescribeClientQuotas(acl *auth.Checker, req *kmsg.DescribeClientQuotasRequest) api.Decision {
	return api.RefuseIf(req, acl.RequireOnCluster(access.DescribeConfigs))
}

// describeClientQuotas lists the quotas of the entities that match every filter.
func (h *Handlers) describeClientQuotas(
	ctx context.Context, _ *api.Call, req *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse,
) {
	err := checkQuotaFilters(req.Components)
	if err == nil {
		_, err = h.Member.Refresh(ctx)
	}
	if resp.ErrorCode, resp.ErrorMessage = api.AdminOutcome(err); err != nil {
		return
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	var last access.Entity
	for _, q := range h.Member.View().Access.Quotas { // An entity's quotas are together.
		parts := partsOf(q.Entity)
		if !matchesQuotaFilters(parts, req) {
			continue
		}
		if q.Entity != last {
			last, resp.Entries = q.Entity, append(resp.Entries, kmsg.DescribeClientQuotasResponseEntry{Entity: parts})
		}
		entry := &resp.Entries[len(resp.Entries)-1]
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{
			Key: q.Key, Value: float64(q.Rate),
		})
	}
}

func checkQuotaFilters(filters []quotaFilter) error {
	seen := map[string]bool{}
	for _, f := range filters {
		switch {
		case f.EntityType == "" || seen[f.EntityType]:
			return api.Errorf(kerr.InvalidRequest, "each filter needs an entity type of its own")
		case f.EntityType != userEntity && f.EntityType != clientEntity && f.EntityType != ipEntity:
			return api.Errorf(kerr.UnsupportedVersion, "there is no entity type %.80q", f.EntityType)
		case f.MatchType < kmsg.QuotasMatchTypeExact || f.MatchType > kmsg.QuotasMatchTypeAny:
			return api.Errorf(kerr.InvalidRequest, "there is no match type %d", f.MatchType)
		case (f.MatchType == kmsg.QuotasMatchTypeExact) != (f.Match != nil):
			return api.Errorf(kerr.InvalidRequest, "an exact filter needs a name, and no other takes one")
		}
		seen[f.EntityType] = true
	}
	if seen[ipEntity] && len(seen) > 1 {
		return api.Errorf(kerr.InvalidRequest, "an ip filter goes with no other")
	}
	return nil
}

func partsOf(e access.Entity) (parts []entityPart) {
	add := func(entityType string, kind access.Kind, name string) {
		switch kind {
		case access.Named:
			parts = append(parts, entityPart{Type: entityType, Name: &name})
		case access.Default:
			parts = append(parts, entityPart{Type: entityType})
		default:
		}
	}
	add(clientEntity, e.ClientKind, e.ClientID)
	add(userEntity, e.UserKind, e.User)
	return parts
}

func matchesQuotaFilters(parts []entityPart, req *kmsg.DescribeClientQuotasRequest) bool {
	for _, f := range req.Components {
		matches := func(p entityPart) bool {
			sameName := p.Name == f.Match || p.Name != nil && f.Match != nil && *p.Name == *f.Match
			return p.Type == f.EntityType && (sameName || f.MatchType == kmsg.QuotasMatchTypeAny)
		}
		if !slices.ContainsFunc(parts, matches) {
			return false
		}
	}
	return !req.Strict || len(parts) == len(req.Components)
}
