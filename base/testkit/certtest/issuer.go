package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/varvelog/varve/base/testkit/must"
)

// Audience is the audience that an Issuer puts in its tokens.
const Audience = "varve"

// Issuer is an OAuth identity provider on loopback. URL is its name in tokens, and also serves its public keys (JWKS).
type Issuer struct {
	URL string
	t   testing.TB

	mu    sync.Mutex
	keyID string
	key   *ecdsa.PrivateKey
}

// StartIssuer starts an Issuer, which stops with the test.
func StartIssuer(t testing.TB) *Issuer {
	t.Helper()
	i := &Issuer{t: t}
	i.Rotate()
	server := httptest.NewServer(http.HandlerFunc(i.serveKeys))
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

// Rotate replaces the signing key.
func (i *Issuer) Rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.Succeed(i.t, err)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keyID, i.key = rand.Text(), key
}

func (i *Issuer) serveKeys(w http.ResponseWriter, _ *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	point, _ := i.key.PublicKey.Bytes() // A generated key is valid.
	encode := base64.RawURLEncoding.EncodeToString
	_ = json.NewEncoder(w).Encode(map[string]any{"keys": []map[string]string{
		{
			"kty": "EC",
			"crv": "P-256",
			"alg": "ES256",
			"use": "sig",
			"kid": i.keyID,
			"x":   encode(point[1:33]),
			"y":   encode(point[33:]),
		},
	}})
}

// Token returns a signed token for the user that is valid for an hour. Overrides replace or add claims.
func (i *Issuer) Token(user string, overrides map[string]any) string {
	claims := jwt.MapClaims{
		"iss": i.URL,
		"aud": Audience,
		"sub": user,
		"iat": time.Now().Unix(),
		"exp": time.Now().Add(time.Hour).Unix(),
	}
	maps.Copy(claims, overrides)
	token := jwt.NewWithClaims(jwt.SigningMethodES256, claims)
	i.mu.Lock()
	defer i.mu.Unlock()
	token.Header["kid"] = i.keyID
	signed, err := token.SignedString(i.key)
	must.Succeed(i.t, err)
	return signed
}
