package gateway

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// describeSCRAMCredentialsAPI lists users' mechanisms (KIP-554). No users means all.
func describeSCRAMCredentialsAPI() *api {
	return newAPI(kmsg.DescribeUserSCRAMCredentials, 0, (*Server).describeSCRAMCredentials)
}

// alterSCRAMCredentialsAPI changes each user's credentials together or not at all.
// Unlike Kafka, it takes several mechanisms for one user in a request, and a user
// who loses its last credential is deleted with its ACLs and its connections.
func alterSCRAMCredentialsAPI() *api {
	return newAPI(kmsg.AlterUserSCRAMCredentials, 0, (*Server).alterSCRAMCredentials)
}

func (s *Server) describeSCRAMCredentials(
	ctx context.Context, _ *call, req *kmsg.DescribeUserSCRAMCredentialsRequest,
) (*kmsg.DescribeUserSCRAMCredentialsResponse, error) {
	ctx, cancel := adminContext(ctx, 0)
	defer cancel()
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	view, err := s.member.Refresh(ctx)
	if resp.ErrorCode, resp.ErrorMessage = adminOutcome(err); err != nil {
		return resp, nil
	}
	var names []string
	for _, user := range req.Users {
		names = append(names, user.Name)
	}
	if names == nil {
		for _, c := range view.Access.Credentials {
			names = append(names, c.User)
		}
		names = slices.Compact(names)
	}
	names, repeated := distinct(names, func(name string) string { return name })
	for _, name := range names {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		held := view.Access.CredentialsOf(name)
		switch {
		case repeated[name]:
			result.ErrorCode, result.ErrorMessage = adminOutcome(refuse(kerr.DuplicateResource, "the request names user %.250q more than once", name))
		case len(held) == 0:
			result.ErrorCode, result.ErrorMessage = adminOutcome(refuse(kerr.ResourceNotFound, "user %.250q does not exist", name))
		default:
			for _, c := range held {
				result.CredentialInfos = append(result.CredentialInfos,
					kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(c.Mechanism), Iterations: c.Iterations})
			}
		}
		resp.Results = append(resp.Results, result)
	}
	return resp, nil
}

// userChange is what a request asks for one user.
type userChange struct {
	name      string
	put, drop []access.Credential
	err       error
}

func (u *userChange) claim(m access.Mechanism) {
	switch {
	case u.err != nil:
	case access.ValidateUser(u.name) != nil:
		u.err = refuse(kerr.UnacceptableCredential, "%v", access.ValidateUser(u.name))
	case !slices.Contains(access.Mechanisms, m):
		u.err = refuse(kerr.UnsupportedSaslMechanism, "unknown SCRAM mechanism %d", int8(m))
	case hasMechanism(u.put, m) || hasMechanism(u.drop, m):
		u.err = refuse(kerr.DuplicateResource, "the request changes one credential twice")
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
			c, err := access.NewCredential(up.Name, access.Mechanism(up.Mechanism), up.Iterations, up.Salt, up.SaltedPassword)
			if u.put = append(u.put, c); err != nil {
				u.err = refuse(kerr.UnacceptableCredential, "%v", err)
			}
		}
	}
	return changes
}

func (s *Server) alterSCRAMCredentials(
	ctx context.Context, c *call, req *kmsg.AlterUserSCRAMCredentialsRequest,
) (*kmsg.AlterUserSCRAMCredentialsResponse, error) {
	users := userChanges(req)
	failed := s.changeAccess(ctx, c, func(policy *access.Policy) (change model.AccessChange) {
		for _, u := range users {
			for _, doomed := range u.drop {
				if u.err == nil && !hasMechanism(policy.CredentialsOf(u.name), doomed.Mechanism) {
					u.err = refuse(kerr.ResourceNotFound, "user %.250q has no %s credential", u.name, doomed.Mechanism)
				}
			}
			if u.err == nil {
				change.Put.Credentials = append(change.Put.Credentials, u.put...)
				change.Drop.Credentials = append(change.Drop.Credentials, u.drop...)
			}
		}
		change.DeletedUsers = policy.DeletedUsers(change.Drop.Credentials, change.Put.Credentials)
		change.Drop.ACLs = policy.ACLsLeftBy(change.DeletedUsers)
		if slices.Contains(change.DeletedUsers, strings.TrimPrefix(c.principal, "User:")) {
			s.unwatchUser(c.client) // A user who deletes itself is still owed the answer.
		}
		return change
	})
	resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	for _, u := range users {
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: u.name}
		result.ErrorCode, result.ErrorMessage = adminOutcome(cmp.Or(u.err, failed))
		resp.Results = append(resp.Results, result)
	}
	return resp, nil
}
