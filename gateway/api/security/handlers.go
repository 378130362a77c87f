// Package security serves the APIs for SASL logins, and those that manage users, ACLs and quotas. handlers.go lists
// them, and each has a file of its own. Package auth does the logins and checks the ACLs.
package security

import (
	"context"
	"log/slog"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// Handlers is what these APIs use.
type Handlers struct {
	Member        *cluster.Member
	Admin         *cluster.Admin
	Authenticator *auth.Authenticator
	Audit         *auth.AuditLog
	Logger        *slog.Logger
}

// APIs lists the APIs, each with its newest version, its authorization rule and its handler. The SASL handlers are
// staged so that they run on the connection's reader, which must know their outcome before it reads on.
func (h *Handlers) APIs() []*api.API {
	return []*api.API{
		api.NewStaged(1, api.AllowAnyone, h.saslHandshake, api.BeforeLogin),
		api.NewStaged(2, api.AllowAnyone, h.saslAuthenticate, api.BeforeLogin),
		api.New(3, authorizeDescribeACLs, api.Admin(h.describeACLs)),
		api.New(3, authorizeCreateACLs, api.Admin(h.createACLs)),
		api.New(3, authorizeDeleteACLs, api.Admin(h.deleteACLs)),
		api.New(0, authorizeDescribeSCRAMCredentials, api.Admin(h.describeSCRAMCredentials)),
		api.New(0, authorizeAlterSCRAMCredentials, api.Admin(h.alterSCRAMCredentials)),
		api.New(1, authorizeDescribeClientQuotas, api.Admin(h.describeClientQuotas)),
		api.New(1, authorizeAlterClientQuotas, api.Admin(h.alterClientQuotas)),
	}
}

// checkACLRequest returns the error for an ACL or a filter, given the outcome of its validation.
func (h *Handlers) checkACLRequest(invalid error) error {
	switch {
	case !h.Authenticator.ACLs:
		return api.Errorf(kerr.SecurityDisabled, "This broker checks no ACLs; start the brokers with --acls.")
	case invalid != nil:
		return api.Errorf(kerr.InvalidRequest, "%v", invalid)
	}
	return nil
}

// changeAccess makes a change of users or ACLs, and logs who made it.
func (h *Handlers) changeAccess(
	ctx context.Context, c *api.Call, decide func(*access.Policy) model.AccessChange,
) error {
	var change model.AccessChange
	err := h.Admin.ChangeAccess(ctx, func(policy *access.Policy) model.AccessChange {
		change = decide(policy)
		return change
	})
	if err == nil && !change.IsEmpty() {
		h.Logger.Info("changed users or ACLs", "principal", c.Principal, "client", c.Host,
			"acls_added", len(change.Put.ACLs), "acls_removed", len(change.Drop.ACLs),
			"credentials_set", len(change.Put.Credentials), "credentials_removed", len(change.Drop.Credentials))
	}
	return err
}
