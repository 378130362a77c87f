package auth

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"

	"github.com/varvelog/varve/metadata/access"
)

const (
	clockSkew   = 30 * time.Second
	keysTimeout = 5 * time.Second
	// The keys are fetched this often, and when a token names an unknown one.
	keysInterval, unknownKeyInterval = 5 * time.Minute, 2 * time.Second
)

// signingMethods are those that need a private key. The keys in a JWKS are public, so anyone could make an HMAC.
var signingMethods = []string{
	"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
}

// TokenSettings say whose tokens are accepted.
type TokenSettings struct {
	JWKSURL, Issuer, Audience string
	// UserClaim is the claim that names the user.
	UserClaim string
}

// Tokens checks JSON Web Tokens against a JWKS.
type Tokens struct {
	keys      keyfunc.Keyfunc
	parser    *jwt.Parser
	userClaim string
}

// NewTokens fetches the JWKS, and keeps it fresh until ctx ends. A failed fetch is logged and tried again, so that an
// outage of the identity provider does not stop a broker from starting.
func NewTokens(ctx context.Context, settings TokenSettings, logger *slog.Logger) (*Tokens, error) {
	keys, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{settings.JWKSURL}, keyfunc.Override{
		HTTPTimeout: keysTimeout, RateLimitWaitMax: keysTimeout, RefreshInterval: keysInterval,
		RefreshUnknownKID: rate.NewLimiter(rate.Every(unknownKeyInterval), 1),
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) {
			return func(_ context.Context, err error) {
				logger.Warn("cannot fetch the keys at --oauth-jwks-url", "error", err)
			}
		},
	})
	if err != nil {
		return nil, err
	}
	return &Tokens{keys: keys, userClaim: settings.UserClaim, parser: jwt.NewParser(
		jwt.WithValidMethods(signingMethods), jwt.WithIssuer(settings.Issuer), jwt.WithAudience(settings.Audience),
		jwt.WithExpirationRequired(), jwt.WithLeeway(clockSkew),
	)}, nil
}

func (t *Tokens) check(ctx context.Context, token string) (progress, error) {
	claims := jwt.MapClaims{}
	_, err := t.parser.ParseWithClaims(token, claims, t.keys.KeyfuncCtx(ctx))
	user, _ := claims[t.userClaim].(string)
	if err != nil {
		return progress{User: user}, err
	}
	if err := access.ValidateUser(user); err != nil {
		return progress{}, fmt.Errorf("the token's claim %q: %w", t.userClaim, err)
	}
	expires, err := claims.GetExpirationTime()
	if err != nil {
		return progress{User: user}, err
	}
	return progress{User: user, Done: true, Expires: expires.Add(clockSkew)}, nil
}

// bearer is the server's side of one OAUTHBEARER exchange. As RFC 7628 asks, a bad token is first answered with a
// challenge that says so, and the exchange fails on the client's next message.
type bearer struct {
	tokens  *Tokens
	user    string
	refusal error
}

var bearerMessage = regexp.MustCompile(
	`^[ny],(?:a=([^,]*))?,\x01(?:[^\x01]+\x01)*?auth=(?i:bearer) +([^\x01 ]+)\x01(?:[^\x01]+\x01)*\x01$`)

func (b *bearer) step(ctx context.Context, message []byte) (progress, error) {
	if b.refusal != nil {
		return progress{User: b.user}, b.refusal
	}
	parts := bearerMessage.FindStringSubmatch(string(message))
	if parts == nil {
		return progress{}, errMalformed
	}
	p, err := b.tokens.check(ctx, parts[2])
	if err != nil {
		b.user, b.refusal = p.User, err
		return progress{User: p.User, Reply: []byte(`{"status":"invalid_token"}`), WillFail: err}, nil
	}
	if actAs := saslName.Replace(parts[1]); actAs != "" && actAs != p.User {
		return progress{User: p.User}, errImpersonation
	}
	return p, nil
}
