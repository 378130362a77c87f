package access

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"errors"
	"fmt"
	"hash"
	"math/big"
	"slices"
)

// Mechanism is a variant of SCRAM (RFC 5802).
type Mechanism int8

// The mechanisms.
const (
	SHA256 Mechanism = 1
	SHA512 Mechanism = 2
)

// Mechanisms lists them all.
var Mechanisms = []Mechanism{SHA256, SHA512}

// Kafka's bounds on the rounds of hashing. Its tools default to the lower.
const (
	MinIterations = 4096
	MaxIterations = 16384
	maxSaltBytes  = 1024
)

// String returns the name that SASL uses.
func (m Mechanism) String() string { return fmt.Sprint("SCRAM-SHA-", 8*m.hash().Size()) }

func (m Mechanism) hash() hash.Hash {
	if m == SHA256 {
		return sha256.New()
	}
	return sha512.New()
}

func (m Mechanism) mac(key []byte, text string) []byte {
	mac := hmac.New(m.hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func (m Mechanism) digest(data []byte) []byte {
	h := m.hash()
	h.Write(data)
	return h.Sum(nil)
}

// SaltPassword hashes the password's bytes as they are, as Kafka does, with no SASLprep.
func (m Mechanism) SaltPassword(password string, salt []byte, iterations int32) ([]byte, error) {
	return pbkdf2.Key(m.hash, password, salt, int(iterations), m.hash().Size())
}

// NewSalt returns a random salt.
func NewSalt() []byte { return saltFrom(SHA256.digest([]byte(rand.Text()))) }

// saltFrom gives salts the form that Kafka's tools do, 130 bits in base 36, so that the salt of a Decoy looks like any
// other.
func saltFrom(sum []byte) []byte {
	bits := new(big.Int).SetBytes(sum[:17])
	return bits.Rsh(bits, 6).Append(nil, 36)
}

// Credential is what is stored of a user's password. It is enough to check a login, but not to log in.
type Credential struct {
	User       string    `json:"user"`
	Mechanism  Mechanism `json:"mechanism"`
	Iterations int32     `json:"iterations"`
	Salt       []byte    `json:"salt"`
	StoredKey  []byte    `json:"stored_key"`
	ServerKey  []byte    `json:"server_key"`
	// UserCreated tells this user from an earlier one of the same name, so that the earlier user's connections can be
	// closed. The store sets it. No connection outlasts a restore, so the catalog leaves it out.
	UserCreated int64 `json:"-"`
}

// CheckMechanism refuses a stored verifier that a later release wrote, which would otherwise be taken for
// SCRAM-SHA-512.
func (c Credential) CheckMechanism() error {
	if !slices.Contains(Mechanisms, c.Mechanism) {
		return fmt.Errorf("the verifier of user %q has SCRAM mechanism %d, and this Varve reads mechanisms 1 and 2",
			c.User, c.Mechanism)
	}
	return nil
}

// ValidateUser says why name cannot be a user's.
func ValidateUser(name string) error { return checkText("user name", name, MaxNameBytes) }

// NewCredential derives a credential from what SaltPassword returned.
func NewCredential(user string, m Mechanism, iterations int32, salt, salted []byte) (Credential, error) {
	switch {
	case iterations < MinIterations || iterations > MaxIterations:
		return Credential{}, fmt.Errorf("the iterations must be from %d to %d", MinIterations, MaxIterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return Credential{}, fmt.Errorf("the salt must have from 1 to %d bytes", maxSaltBytes)
	case len(salted) == 0:
		return Credential{}, errors.New("the salted password is empty")
	}
	return Credential{
		User: user, Mechanism: m, Iterations: iterations, Salt: salt,
		StoredKey: m.digest(m.mac(salted, "Client Key")), ServerKey: m.mac(salted, "Server Key"),
	}, ValidateUser(user)
}

// CredentialsFor returns a credential of each mechanism for a password.
func CredentialsFor(user, password string) ([]Credential, error) {
	credentials := make([]Credential, len(Mechanisms))
	for i, m := range Mechanisms {
		salt := NewSalt()
		salted, err := m.SaltPassword(password, salt, MinIterations)
		if err != nil {
			return nil, err
		}
		if credentials[i], err = NewCredential(user, m, MinIterations, salt, salted); err != nil {
			return nil, err
		}
	}
	return credentials, nil
}

// Decoy returns a credential that accepts nothing, so that a login does not reveal that a user does not exist. Like a
// real credential, it has the same salt each time and on every broker.
func Decoy(user string, m Mechanism, secret []byte) Credential {
	return Credential{User: user, Mechanism: m, Iterations: MinIterations, Salt: saltFrom(m.mac(secret, "decoy "+user))}
}

// AcceptsPassword reports whether password is the user's.
func (c Credential) AcceptsPassword(password string) bool {
	m := c.Mechanism
	salted, err := m.SaltPassword(password, c.Salt, c.Iterations)
	return err == nil && hmac.Equal(m.digest(m.mac(salted, "Client Key")), c.StoredKey)
}

// AcceptsProof checks a client's proof over the messages of a SCRAM exchange, and returns the server's signature.
func (c Credential) AcceptsProof(exchange string, proof []byte) (signature []byte, ok bool) {
	m := c.Mechanism
	clientKey := m.mac(c.StoredKey, exchange)
	if len(proof) != len(clientKey) {
		return nil, false
	}
	subtle.XORBytes(clientKey, clientKey, proof)
	if !hmac.Equal(m.digest(clientKey), c.StoredKey) {
		return nil, false
	}
	return m.mac(c.ServerKey, exchange), true
}
