package gateway

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/varvelog/varve/metadata/access"
)

// account is the user that a connection belongs to, as it was when the connection
// logged in. A later user of the same name is another account. The zero value
// stands for a principal that is no user, such as a token's.
type account struct {
	user    string
	created int64
}

// accountOf returns the account that a principal has under a policy, if it has one.
func accountOf(policy *access.Policy, principal string) account {
	user := strings.TrimPrefix(principal, "User:")
	if created, exists := policy.UserCreated(user); exists {
		return account{user, created}
	}
	return account{}
}

// check returns why the account's connections must end, if its user has been deleted.
func (a account) check(policy *access.Policy) error {
	if a == (account{}) {
		return nil
	}
	if created, exists := policy.UserCreated(a.user); exists && created == a.created {
		return nil
	}
	return fmt.Errorf("%w: its user %.200q was deleted", errRefused, a.user)
}

// userConnections holds every open connection with the account that it has
// logged in as, so that a deletion also ends those that are idle or waiting.
type userConnections struct {
	mu   sync.Mutex
	open map[*client]*userConnection
}

type userConnection struct {
	account account
	end     context.CancelCauseFunc
}

// watchUser has end called if the connection's user is deleted. Call stop when the connection closes.
func (s *Server) watchUser(c *client, end context.CancelCauseFunc) (stop func()) {
	s.users.mu.Lock()
	if s.users.open == nil {
		s.users.open = map[*client]*userConnection{}
	}
	s.users.open[c] = &userConnection{end: end}
	s.users.mu.Unlock()
	if c.forwarded {
		// The broker that has the client ends its connection too, unless it has lost Postgres.
		s.bindAccount(c, accountOf(s.policy(), c.principal))
	}
	return func() { s.unwatchUser(c) }
}

// unwatchUser leaves it to the connection's next request to find that its user is gone.
func (s *Server) unwatchUser(c *client) {
	s.users.mu.Lock()
	defer s.users.mu.Unlock()
	delete(s.users.open, c)
}

// bindAccount ties a connection to an account for as long as it is open.
func (s *Server) bindAccount(c *client, a account) {
	c.sasl.checkUser = func() error { return a.check(s.policy()) }
	s.users.mu.Lock()
	defer s.users.mu.Unlock()
	if conn := s.users.open[c]; conn != nil {
		conn.account = a
		// The deletion may have come since the password was checked.
		s.endIfDeleted(c, s.policy())
	}
}

// endIfDeleted needs the lock of s.users.
func (s *Server) endIfDeleted(c *client, policy *access.Policy) {
	conn := s.users.open[c]
	if err := conn.account.check(policy); err != nil {
		delete(s.users.open, c)
		conn.end(err)
		s.audit("closed a connection", "client", c.host, "cause", err)
	}
}

// EndDeletedUsers closes the connections of each user that is deleted, until ctx ends.
func (s *Server) EndDeletedUsers(ctx context.Context) error {
	var last *access.Policy
	for {
		view, changed := s.member.Watch()
		if view.Access != last {
			last = view.Access
			s.users.mu.Lock()
			// A connection may have logged in under a later policy than the view's.
			policy := s.policy()
			for c := range s.users.open {
				s.endIfDeleted(c, policy)
			}
			s.users.mu.Unlock()
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
