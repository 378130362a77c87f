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
