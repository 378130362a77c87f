package auth

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/varvelog/varve/metadata/access"
)

// scram is the server's side of one SCRAM exchange. It is written by hand because the libraries refuse what librdkafka
// before 2.6.1 sends: its own nonce once more, in front of the combined one.
type scram struct {
	*Authenticator
	mechanism access.Mechanism

	// checkedIn is the policy that credential was taken from.
	checkedIn                  *access.Policy
	credential                 access.Credential
	header, clientNonce, nonce string
	// transcript is the first two messages, as the proofs cover them.
	transcript string
}

var (
	// Channel binding is never offered, so a client may not demand it.
	clientFirst = regexp.MustCompile(`^([ny],(?:a=([^,]+))?,)(n=((?:[^,=\x00]|=2C|=3D)+),` +
		`r=([!-+\--~]+)(?:,[a-zA-Z]+=[^,]*)*)$`)
	clientFinal = regexp.MustCompile(`^(c=([^,]+),r=([^,]+)(?:,[a-zA-Z]+=[^,]*)*),p=([^,]+)$`)
	saslName    = strings.NewReplacer("=2C", ",", "=3D", "=")
)

func (s *scram) step(_ context.Context, message []byte) (progress, error) {
	if s.transcript == "" {
		return s.challenge(string(message))
	}
	return s.verify(string(message))
}

func (s *scram) challenge(message string) (progress, error) {
	parts := clientFirst.FindStringSubmatch(message)
	if parts == nil {
		return progress{}, errMalformed
	}
	header, actAs, bare, name, nonce := parts[1], parts[2], parts[3], parts[4], parts[5]
	p := progress{User: saslName.Replace(name)}
	if actAs != "" && actAs != name {
		return p, errImpersonation
	}
	s.checkedIn = s.policy()
	s.credential = s.Authenticator.credential(s.checkedIn, p.User, s.mechanism)
	s.header, s.clientNonce, s.nonce = header, nonce, nonce+rand.Text()
	salt := base64.StdEncoding.EncodeToString(s.credential.Salt)
	p.Reply = fmt.Appendf(nil, "r=%s,s=%s,i=%d", s.nonce, salt, s.credential.Iterations)
	s.transcript = bare + "," + string(p.Reply)
	return p, nil
}

func (s *scram) verify(message string) (progress, error) {
	p := progress{User: s.credential.User, Policy: s.checkedIn}
	parts := clientFinal.FindStringSubmatch(message)
	if parts == nil {
		return p, errMalformed
	}
	signed, binding, nonce := parts[1], parts[2], parts[3]
	proof, err := base64.StdEncoding.DecodeString(parts[4])
	nonceMatches := nonce == s.nonce || nonce == s.clientNonce+s.nonce
	if err != nil || binding != base64.StdEncoding.EncodeToString([]byte(s.header)) || !nonceMatches {
		return p, errMalformed
	}
	signature, ok := s.credential.AcceptsProof(s.transcript+","+signed, proof)
	if !ok {
		return p, errCredentials
	}
	p.Reply, p.Done = base64.StdEncoding.AppendEncode([]byte("v="), signature), true
	return p, nil
}
