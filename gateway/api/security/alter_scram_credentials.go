package security

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

func authorizeAlterSCRAMCredentials(acl *auth.Checker, req *kmsg.AlterUserSCRAMCredentialsRequest) api.Decision {
	if acl.RequireOnCluster(access.Alter) == nil {
		return api.Decision{}
	}
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, u := range userChanges(req) {
		resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{
			User: u.name, ErrorCode: api.ClusterDenied, ErrorMessage: api.DeniedMessage(),
		})
	}
	return api.Decision{Refusal: resp}
}

// alterSCRAMCredentials changes each user's credentials together or not at all. Unlike Kafka, it takes several
// mechanisms for one user in a request, and a user who loses its last credential is deleted with its ACLs and its
// connections.
func (h *Handlers) alterSCRAMCredentials(
	ctx context.Context, c *api.Call,
	req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse,
) {
	users := userChanges(req)
	failed := h.changeAccess(ctx, c, func(policy *access.Policy) (change model.AccessChange) {
		for _, u := range users {
			for _, dropped := range u.drop {
				if u.err == nil && !hasMechanism(policy.CredentialsOf(u.name), dropped.Mechanism) {
					u.err = api.Errorf(kerr.ResourceNotFound, "user %.250q has no %s credential",
						u.name, dropped.Mechanism)
				}
			}
			if u.err == nil {
				change.Put.Credentials = append(change.Put.Credentials, u.put...)
				change.Drop.Credentials = append(change.Drop.Credentials, u.drop...)
			}
		}
		change.DeletedUsers = policy.DeletedUsers(change.Drop.Credentials, change.Put.Credentials)
		change.Drop.ACLs = policy.ACLsLeftBy(change.DeletedUsers)
		if slices.Contains(change.DeletedUsers, c.User()) {
			h.Authenticator.Unwatch(&c.Login) // A user who deletes itself must still get the response.
		}
		return change
	})
	for _, u := range users {
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: u.name}
		result.ErrorCode, result.ErrorMessage = api.AdminOutcome(cmp.Or(u.err, failed))
		resp.Results = append(resp.Results, result)
	}
}

// userChange is what a request asks for one user.
type userChange struct {
	name      string
	put, drop []access.Credential
	err       error
}

// claim checks that the request may change the user's credential for that mechanism, and sets err if it may not.
func (u *userChange) claim(m access.Mechanism) {
	switch {
	case u.err != nil:
	case access.ValidateUser(u.name) != nil:
		u.err = api.Errorf(kerr.UnacceptableCredential, "%v", access.ValidateUser(u.name))
	case !slices.Contains(access.Mechanisms, m):
		u.err = api.Errorf(kerr.UnsupportedSaslMechanism, "unknown SCRAM mechanism %d", int8(m))
	case hasMechanism(u.put, m) || hasMechanism(u.drop, m):
		u.err = api.Errorf(kerr.DuplicateResource, "the request changes one credential twice")
	}
}

func hasMechanism(credentials []access.Credential, m access.Mechanism) bool {
	return slices.ContainsFunc(credentials, func(c access.Credential) bool { return c.Mechanism == m })
}

func userChanges(req *kmsg.AlterUserSCRAMCredentialsRequest) (changes []*userChange) {
	byName := map[string]*userChange{}
	claim := func(name string, m access.Mechanism) *userChange {
		if byName[name] == nil {
			byName[name] = &userChange{name: name}
			changes = append(changes, byName[name])
		}
		byName[name].claim(m)
		return byName[name]
	}
	for _, d := range req.Deletions {
		u := claim(d.Name, access.Mechanism(d.Mechanism))
		u.drop = append(u.drop, access.Credential{User: d.Name, Mechanism: access.Mechanism(d.Mechanism)})
	}
	for _, up := range req.Upsertions {
		if u := claim(up.Name, access.Mechanism(up.Mechanism)); u.err == nil {
			c, err := access.NewCredential(up.Name, access.Mechanism(up.Mechanism), up.Iterations, up.Salt,
				up.SaltedPassword)
			if u.put = append(u.put, c); err != nil {
				u.err = api.Errorf(kerr.UnacceptableCredential, "%v", err)
			}
		}
	}
	return changes
}
