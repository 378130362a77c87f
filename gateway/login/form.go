package login

import (
	"context"
	"slices"

	"github.com/varvelog/varve/metadata/access"
)

// BeginPassword returns an exchange whose one message is user's bare password, as
// a form gives it. It accepts what some offered mechanism would.
func (a *Authenticator) BeginPassword(user string, offered []string) Exchange {
	usable := slices.DeleteFunc([]access.Mechanism{access.SHA512, access.SHA256}, func(m access.Mechanism) bool {
		return !slices.Contains(offered, Plain) && !slices.Contains(offered, m.String())
	})
	return func(ctx context.Context, password []byte) (Progress, error) {
		p := Progress{User: user}
		if len(usable) == 0 {
			return p, errMalformed
		}
		if err := a.hashing.Acquire(ctx, 1); err != nil {
			return p, err
		}
		defer a.hashing.Release(1)
		p.Policy = a.policy()
		if p.Done = a.credential(p.Policy, user, usable...).AcceptsPassword(string(password)); !p.Done {
			return p, errCredentials
		}
		return p, nil
	}
}

// BeginToken returns an exchange whose one message is a bare token.
func (a *Authenticator) BeginToken(offered []string) Exchange {
	return func(ctx context.Context, token []byte) (Progress, error) {
		if a.tokens == nil || !slices.Contains(offered, OAuthBearer) {
			return Progress{}, errMalformed
		}
		return a.tokens.check(ctx, string(token))
	}
}
