package auth

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/varvelog/varve/metadata/access"
)

// The names of the SASL mechanisms.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

var (
	errMalformed = errors.New("the message is not of this mechanism")
	// errCredentials covers both cases, so that no answer or log line tells which users exist.
	errCredentials   = errors.New("unknown user or wrong password")
	errImpersonation = errors.New("the authorization id is not the user's own")
)

// progress is the state of an exchange after one of the client's messages.
type progress struct {
	// Reply is for the client.
	Reply []byte
	// User is who the client claims to be. The claim is proved only if Done is set.
	User string
	Done bool
	// Policy is the policy that the password was checked against. It is nil for a token.
	Policy *access.Policy
	// Expires is when the credential runs out, if it does.
	Expires time.Time
	// WillFail is why the next message will fail. It is logged early, because some clients hang up instead.
	WillFail error
}

// exchange takes the client's next message. It must not be called again after an error, or once it is done.
type exchange func(ctx context.Context, message []byte) (progress, error)

// newExchange returns nil for an unknown mechanism.
func (a *Authenticator) newExchange(mechanism string) exchange {
	switch mechanism {
	case Plain:
		return a.plain
	case ScramSHA256:
		return (&scram{Authenticator: a, mechanism: access.SHA256}).step
	case ScramSHA512:
		return (&scram{Authenticator: a, mechanism: access.SHA512}).step
	case OAuthBearer:
		return (&bearer{tokens: a.Tokens}).step
	}
	return nil
}

// credential returns the user's credential for the first of those mechanisms that it has. If there is none, it returns
// a decoy that accepts no password, so that the client cannot tell whether the user exists.
func (a *Authenticator) credential(in *access.Policy, user string, mechanisms ...access.Mechanism) access.Credential {
	held := in.CredentialsOf(user)
	for _, m := range mechanisms {
		if i := slices.IndexFunc(held, func(c access.Credential) bool { return c.Mechanism == m }); i >= 0 {
			return held[i]
		}
	}
	return access.Decoy(user, mechanisms[0], a.secret)
}

func (a *Authenticator) plain(ctx context.Context, message []byte) (progress, error) {
	fields := strings.SplitN(string(message), "\x00", 4)
	if len(fields) != 3 || fields[1] == "" || fields[2] == "" {
		return progress{}, errMalformed
	}
	actAs, user, password := fields[0], fields[1], fields[2]
	if actAs != "" && actAs != user {
		return progress{User: user}, errImpersonation
	}
	return a.checkPassword(ctx, user, password, access.SHA512, access.SHA256)
}

// checkPassword checks a password against the user's SCRAM verifier, so that no password needs to be stored.
func (a *Authenticator) checkPassword(
	ctx context.Context, user, password string, mechanisms ...access.Mechanism,
) (progress, error) {
	p := progress{User: user}
	if err := a.hashing.Acquire(ctx, 1); err != nil {
		return p, err
	}
	defer a.hashing.Release(1)
	p.Policy = a.policy()
	if p.Done = a.credential(p.Policy, user, mechanisms...).AcceptsPassword(password); !p.Done {
		return p, errCredentials
	}
	return p, nil
}
