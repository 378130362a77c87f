package gateway

import (
	"context"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Kafka's types of entity. Varve keeps no quotas for the last.
const (
	userEntity   = "user"
	clientEntity = "client-id"
	ipEntity     = "ip"
)

// maxEntityNameBytes lets two names fit a Postgres index entry.
const maxEntityNameBytes = 1024

type (
	quotaFilter = kmsg.DescribeClientQuotasRequestComponent
	entityPart  = kmsg.DescribeClientQuotasResponseEntryEntity
)

func describeClientQuotasAPI() *api {
	return newAPI(kmsg.DescribeClientQuotas, 1, (*Server).describeClientQuotas)
}

// alterClientQuotasAPI takes the two byte rates, and refuses Kafka's other quotas.
func alterClientQuotasAPI() *api {
	return newAPI(kmsg.AlterClientQuotas, 1, (*Server).alterClientQuotas)
}

func (s *Server) describeClientQuotas(
	ctx context.Context, _ *call, req *kmsg.DescribeClientQuotasRequest,
) (*kmsg.DescribeClientQuotasResponse, error) {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	resp := kmsg.NewPtrDescribeClientQuotasResponse()
	err := checkQuotaFilters(req.Components)
	if err == nil {
		_, err = s.member.Refresh(ctx)
	}
	if resp.ErrorCode, resp.ErrorMessage = adminOutcome(err); err != nil {
		return resp, nil
	}
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	var last access.Entity
	for _, q := range s.policy().Quotas { // An entity's quotas are together.
		parts := partsOf(q.Entity)
		if !matchesQuotaFilters(parts, req) {
			continue
		}
		if q.Entity != last {
			last, resp.Entries = q.Entity, append(resp.Entries, kmsg.DescribeClientQuotasResponseEntry{Entity: parts})
		}
		entry := &resp.Entries[len(resp.Entries)-1]
		entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: q.Key, Value: float64(q.Rate)})
	}
	return resp, nil
}

func checkQuotaFilters(filters []quotaFilter) error {
	seen := map[string]bool{}
	for _, f := range filters {
		switch {
		case f.EntityType == "" || seen[f.EntityType]:
			return refuse(kerr.InvalidRequest, "each filter needs an entity type of its own")
		case f.EntityType != userEntity && f.EntityType != clientEntity && f.EntityType != ipEntity:
			return refuse(kerr.UnsupportedVersion, "there is no entity type %.80q", f.EntityType)
		case f.MatchType < kmsg.QuotasMatchTypeExact || f.MatchType > kmsg.QuotasMatchTypeAny:
			return refuse(kerr.InvalidRequest, "there is no match type %d", f.MatchType)
		case (f.MatchType == kmsg.QuotasMatchTypeExact) != (f.Match != nil):
			return refuse(kerr.InvalidRequest, "an exact filter needs a name, and no other takes one")
		}
		seen[f.EntityType] = true
	}
	if seen[ipEntity] && len(seen) > 1 {
		return refuse(kerr.InvalidRequest, "an ip filter goes with no other")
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

func (s *Server) alterClientQuotas(ctx context.Context, _ *call, req *kmsg.AlterClientQuotasRequest) (*kmsg.AlterClientQuotasResponse, error) {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	var change model.AccessChange
	refusals, seen := make([]error, len(req.Entries)), map[access.Entity]bool{}
	for i, entry := range req.Entries {
		entity, err := readEntity(entry.Entity)
		if err == nil && seen[entity] {
			err = refuse(kerr.InvalidRequest, "the request names this entity more than once")
		}
		if refusals[i] = err; err == nil {
			seen[entity], refusals[i] = true, addQuotaOps(&change, entity, entry.Ops)
		}
	}
	var failed error
	if !req.ValidateOnly {
		failed = s.admin.ChangeAccess(ctx, func(*access.Policy) model.AccessChange { return change })
	}
	resp := kmsg.NewPtrAlterClientQuotasResponse()
	for i, entry := range req.Entries {
		var result kmsg.AlterClientQuotasResponseEntry
		if refusals[i] == nil {
			refusals[i] = failed
		}
		result.ErrorCode, result.ErrorMessage = adminOutcome(refusals[i])
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity(part))
		}
		resp.Entries = append(resp.Entries, result)
	}
	return resp, nil
}

func readEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (e access.Entity, err error) {
	if len(parts) == 0 {
		return e, refuse(kerr.InvalidRequest, "a quota needs a user or a client id")
	}
	for _, part := range parts {
		kind, name := access.Default, ""
		if part.Name != nil {
			kind, name = access.Named, *part.Name
		}
		switch {
		case kind == access.Named && (name == "" || len(name) > maxEntityNameBytes || !utf8.ValidString(name) || strings.ContainsRune(name, 0)):
			return e, refuse(kerr.InvalidRequest, "a name is 1 to %d bytes of UTF-8, with no NUL", maxEntityNameBytes)
		case part.Type == userEntity && e.UserKind == access.Absent:
			e.UserKind, e.User = kind, name
		case part.Type == clientEntity && e.ClientKind == access.Absent:
			e.ClientKind, e.ClientID = kind, name
		default:
			return e, refuse(kerr.InvalidRequest, "a quota is for one user, one client-id or both, and not for this %.80q", part.Type)
		}
	}
	return e, nil
}

// addQuotaOps adds all of an entity's operations to change, or none.
func addQuotaOps(change *model.AccessChange, entity access.Entity, ops []kmsg.AlterClientQuotasRequestEntryOp) error {
	seen := map[string]bool{}
	for _, op := range ops {
		switch {
		case op.Key != access.ProduceRate && op.Key != access.FetchRate:
			return refuse(kerr.InvalidRequest, "Varve's quotas are %s and %s, and not %.80q", access.ProduceRate, access.FetchRate, op.Key)
		case seen[op.Key]:
			return namedTwice("quota", op.Key)
		case !op.Remove && (op.Value < 1 || op.Value > math.MaxInt64 || op.Value != math.Trunc(op.Value)):
			return refuse(kerr.InvalidRequest, "%s must be a whole number of bytes above 0, and not %v", op.Key, op.Value)
		}
		seen[op.Key] = true
	}
	for _, op := range ops {
		q := access.Quota{Entity: entity, Key: op.Key, Rate: math.MaxInt64}
		if op.Value < math.MaxInt64 {
			q.Rate = int64(op.Value)
		}
		if op.Remove {
			change.Drop.Quotas = append(change.Drop.Quotas, q)
		} else {
			change.Put.Quotas = append(change.Put.Quotas, q)
		}
	}
	return nil
}
