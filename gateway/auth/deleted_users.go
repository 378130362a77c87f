package auth

import (
	"context"
	"fmt"

	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/access"
)

// userVersion identifies the user that a connection logged in as. A user that is deleted and then created again under
// the same name is another version. The zero value stands for a principal that is not a user, such as a token's.
type userVersion struct {
	name    string
	created int64
}

// checkExists returns why the user's connections must close, if the user has been deleted.
func (u userVersion) checkExists(policy *access.Policy) error {
	if u == (userVersion{}) {
		return nil
	}
	if created, exists := policy.UserCreated(u.name); exists && created == u.created {
		return nil
	}
	return fmt.Errorf("%w: its user %.200q was deleted", wire.ErrRefused, u.name)
}

// Watch arranges for end to be called if the login's user is deleted. Call Unwatch when the connection closes.
func (a *Authenticator) Watch(l *Login, forwarded bool, end context.CancelCauseFunc) {
	a.mu.Lock()
	a.watched[l] = end
	a.mu.Unlock()
	if forwarded {
		// The client logged in at another broker. That one closes its connection too, unless it has lost Postgres.
		a.bindUser(l, a.policy())
	}
}

// Unwatch undoes Watch. If the user is deleted afterwards, the connection still closes at its next request.
func (a *Authenticator) Unwatch(l *Login) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.watched, l)
}

// bindUser ties a login to the version of its user that is in the policy, if there is one.
func (a *Authenticator) bindUser(l *Login, policy *access.Policy) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if created, exists := policy.UserCreated(l.User()); exists {
		l.user = userVersion{l.User(), created}
	}
	if a.watched[l] != nil {
		// The user may have been deleted since the password was checked.
		a.closeIfDeletedLocked(l, a.policy())
	}
}

func (a *Authenticator) closeIfDeletedLocked(l *Login, policy *access.Policy) {
	if err := l.user.checkExists(policy); err != nil {
		a.watched[l](err)
		delete(a.watched, l)
		a.audit.Warn("closed a connection", "client", l.Host, "cause", err)
	}
}

// CloseDeletedUsers closes the watched connections whose users are not in the current policy.
func (a *Authenticator) CloseDeletedUsers() {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The policy is read under the lock, so that it is no older than any that a watched connection logged in under.
	policy := a.policy()
	for l := range a.watched {
		a.closeIfDeletedLocked(l, policy)
	}
}
