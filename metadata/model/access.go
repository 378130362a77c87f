package model

import (
	"errors"

	"github.com/varvelog/varve/metadata/access"
)

// AccessChange is a change of users, ACLs, quotas or required security. It is made whole or not at all, and Drop is
// applied before Put.
type AccessChange struct {
	// Put adds ACLs, adds or replaces credentials and quotas, and replaces the requirements if it has any.
	Put access.State
	// Drop removes ACLs, quotas and credentials. It names a credential by user and mechanism alone.
	Drop access.State
	// DeletedUsers are those that Drop leaves with no credential. Their logins to the console end.
	DeletedUsers []string
}

// IsEmpty reports whether the change asks for nothing.
func (c AccessChange) IsEmpty() bool {
	return len(c.Put.ACLs)+len(c.Put.Credentials)+len(c.Drop.ACLs)+len(c.Drop.Credentials)+
		len(c.Put.Quotas)+len(c.Drop.Quotas) == 0 && c.Put.Required == nil
}

// MaxConsoleLogins is how many logins to the console one principal may have. One more ends the oldest.
const MaxConsoleLogins = 100

// ErrLessSecure means that a broker's flags fall short of what the cluster requires.
var ErrLessSecure = errors.New("this broker would serve with less security than its cluster requires")
