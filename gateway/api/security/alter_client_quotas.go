package security

import (
	"cmp"
	"context"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// maxEntityNameBytes is small enough for two names to fit in an entry of a Postgres index.
const maxEntityNameBytes = 1024

func authorizeAlterClientQuotas(acl *auth.Checker, req *kmsg.AlterClientQuotasRequest) api.Decision {
	if acl.RequireOnCluster(access.AlterConfigs) == nil {
		return api.Decision{}
	}
	resp := &kmsg.AlterClientQuotasResponse{Version: req.Version}
	for _, entry := range req.Entries {
		result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage()}
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity(part))
		}
		resp.Entries = append(resp.Entries, result)
	}
	return api.Decision{Refusal: resp}
}

// alterClientQuotas sets and removes the two byte rates, and refuses Kafka's other quotas.
func (h *Handlers) alterClientQuotas(
	ctx context.Context, _ *api.Call, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse,
) {
	var change model.AccessChange
	refusals, seen := make([]error, len(req.Entries)), map[access.Entity]bool{}
	for i, entry := range req.Entries {
		entity, err := readEntity(entry.Entity)
		if err == nil && seen[entity] {
			err = api.Errorf(kerr.InvalidRequest, "the request names this entity more than once")
		}
		if refusals[i] = err; err == nil {
			seen[entity], refusals[i] = true, addQuotaOps(&change, entity, entry.Ops)
		}
	}
	var failed error
	if !req.ValidateOnly {
		failed = h.Admin.ChangeAccess(ctx, func(*access.Policy) model.AccessChange { return change })
	}
	for i, entry := range req.Entries {
		var result kmsg.AlterClientQuotasResponseEntry
		result.ErrorCode, result.ErrorMessage = api.AdminOutcome(cmp.Or(refusals[i], failed))
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity(part))
		}
		resp.Entries = append(resp.Entries, result)
	}
}

func readEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (e access.Entity, err error) {
	if len(parts) == 0 {
		return e, api.Errorf(kerr.InvalidRequest, "a quota needs a user or a client id")
	}
	for _, part := range parts {
		kind, name := access.Default, ""
		if part.Name != nil {
			kind, name = access.Named, *part.Name
		}
		storable := len(name) <= maxEntityNameBytes && utf8.ValidString(name) && !strings.ContainsRune(name, 0)
		switch {
		case kind == access.Named && (name == "" || !storable):
			return e, api.Errorf(kerr.InvalidRequest, "a name is 1 to %d bytes of UTF-8, with no NUL",
				maxEntityNameBytes)
		case part.Type == userEntity && e.UserKind == access.Absent:
			e.UserKind, e.User = kind, name
		case part.Type == clientEntity && e.ClientKind == access.Absent:
			e.ClientKind, e.ClientID = kind, name
		default:
			return e, api.Errorf(kerr.InvalidRequest,
				"a quota is for one user, one client-id or both, and not for this %.80q", part.Type)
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
			return api.Errorf(kerr.InvalidRequest, "Varve's quotas are %s and %s, and not %.80q",
				access.ProduceRate, access.FetchRate, op.Key)
		case seen[op.Key]:
			return api.NamedTwice("quota", op.Key)
		case !op.Remove && (op.Value < 1 || op.Value > math.MaxInt64 || op.Value != math.Trunc(op.Value)):
			return api.Errorf(kerr.InvalidRequest, "%s must be a whole number of bytes above 0, and not %v",
				op.Key, op.Value)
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
