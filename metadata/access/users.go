package access

import "slices"

// Anonymous is the principal of a listener that asks for no login.
const Anonymous = "User:ANONYMOUS"

// PrincipalOf returns the principal of a user.
func PrincipalOf(user string) string { return "User:" + user }

// UserCreated returns the Credential.UserCreated of the present user of a name, and false if there is no such user.
func (p *Policy) UserCreated(user string) (created int64, exists bool) {
	held := p.users[user]
	for _, c := range held {
		// A broker of the first release leaves it at 0 in a credential that it adds.
		created = max(created, c.UserCreated)
	}
	return created, len(held) > 0
}

// DeletedUsers returns the users that would have no credential left after a change that drops and puts these.
func (p *Policy) DeletedUsers(drop, put []Credential) (users []string) {
	left := map[string][]Credential{}
	for _, dropped := range drop {
		held, seen := left[dropped.User]
		if !seen {
			held = slices.Clone(p.users[dropped.User])
		}
		isDropped := func(c Credential) bool { return c.Mechanism == dropped.Mechanism }
		left[dropped.User] = slices.DeleteFunc(held, isDropped)
	}
	for _, c := range put {
		delete(left, c.User)
	}
	for user, held := range left {
		if len(held) == 0 {
			users = append(users, user)
		}
	}
	return users
}

// ACLsLeftBy returns the ACLs that should be deleted along with some users. If a token or a certificate could carry the
// same name, denials are kept, so that deleting a user gives nobody more rights.
func (p *Policy) ACLsLeftBy(users []string) (acls []ACL) {
	principals := map[string]bool{}
	for _, user := range users {
		principals[PrincipalOf(user)] = true
	}
	// A user can be named "*" or "ANONYMOUS", but the ACLs of those principals do not belong to that user.
	delete(principals, Everyone)
	delete(principals, Anonymous)
	required := p.Requirements()
	keepDenials := required.CertificateNames != "" || required.Tokens != TokenRules{}
	for _, a := range p.ACLs {
		if principals[a.Principal] && (a.Permission == Allow || !keepDenials) {
			acls = append(acls, a)
		}
	}
	return acls
}
