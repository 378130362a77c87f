package integration

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
	"github.com/varvelog/varve/internal/broker/brokertest/rights"
)

func passwordMechanisms(user, password string) []sasl.Mechanism {
	auth := scram.Auth{User: user, Pass: password}
	return []sasl.Mechanism{
		plain.Auth{User: user, Pass: password}.AsMechanism(),
		auth.AsSha256Mechanism(),
		auth.AsSha512Mechanism(),
	}
}

// logIn runs an exchange after a handshake of that version. It returns the broker's last answer, which after version 0
// only says whether it closed.
func logIn(
	t *testing.T,
	conn *brokertest.Conn,
	version int16,
	mechanism sasl.Mechanism,
) *kmsg.SASLAuthenticateResponse {
	t.Helper()
	succeed(t, conn, &kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism.Name()})
	session, message, err := mechanism.Authenticate(context.Background(), "")
	must.Succeed(t, err)
	for {
		resp := &kmsg.SASLAuthenticateResponse{}
		if version == 1 {
			resp = brokertest.Do[*kmsg.SASLAuthenticateResponse](conn,
				&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
		} else if resp.SASLAuthBytes, err = exchangeBare(conn, message); err != nil {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		if resp.ErrorCode != 0 {
			return resp
		}
		done, next, err := session.Challenge(resp.SASLAuthBytes)
		if message = next; err != nil {
			message = []byte{1} // How a client acknowledges a refused token.
		} else if done {
			return resp
		}
	}
}

func exchangeBare(conn io.ReadWriter, message []byte) ([]byte, error) {
	if _, err := conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(conn, int64(size)))
}

func TestPasswordsWithBothHandshakes(t *testing.T) {
	t.Parallel()
	var log brokertest.Log
	b := brokertest.Start(t, withSASL, log.Collect)
	for version := range int16(2) {
		for i, right := range passwordMechanisms(brokertest.Admin, rights.Password) {
			conn := b.Dial()
			if resp := logIn(t, conn, version, right); resp.ErrorCode != 0 || resp.SessionLifetimeMillis != 0 {
				t.Fatalf("%s after handshake v%d: %+v", right.Name(), version, resp)
			}
			succeed(t, conn, &kmsg.DescribeLogDirsRequest{Version: 4})

			var answers [][]byte
			for _, user := range []string{brokertest.Admin, "stranger"} {
				conn := b.Dial()
				resp := logIn(t, conn, version, passwordMechanisms(user, "wrong-guess")[i])
				if resp.ErrorCode != kerr.SaslAuthenticationFailed.Code ||
					!closedAfter(conn, &kmsg.ApiVersionsRequest{}) {
					t.Errorf("%s after handshake v%d left a guess of %s's password connected: %+v", right.Name(),
						version, user, resp)
				}
				answers = append(answers, resp.AppendTo(nil))
				awaitLine(t, &log, "a login failed", "principal=User:"+user, "client=127.0.0.1", right.Name(),
					"unknown user or wrong password")
			}
			if !bytes.Equal(answers[0], answers[1]) {
				t.Errorf("%s tells a wrong password from an unknown user: %q", right.Name(), answers)
			}
		}
	}
	if log.Has("wrong-guess") || log.Has(rights.Password) {
		t.Error("a password is in the log")
	}
}

func TestHandshakesOutOfTurn(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, withSASL,
		func(c *broker.Config) { c.Security.Mechanisms = []string{"PLAIN", "SCRAM-SHA-256"} })
	resp := brokertest.Do[*kmsg.SASLHandshakeResponse](b.Dial(),
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "SCRAM-SHA-512"})
	if resp.ErrorCode != kerr.UnsupportedSaslMechanism.Code ||
		!slices.Equal(resp.SupportedMechanisms, []string{"PLAIN", "SCRAM-SHA-256"}) {
		t.Errorf("a mechanism that is not offered gave %+v", resp)
	}
	handshake, authenticate := rights.Plain(brokertest.Admin, rights.Password)
	for name, resp := range map[string]kmsg.Response{
		"no handshake": do(b.Dial(), authenticate),
		"another mechanism": do(b.Dial().Login(brokertest.Admin), &kmsg.SASLHandshakeRequest{
			Version: 1, Mechanism: "SCRAM-SHA-256",
		}),
		"a listener without SASL": do(brokertest.Start(t).Dial(), handshake),
	} {
		if codes := codesIn(resp); !slices.Equal(codes, []int16{kerr.IllegalSaslState.Code}) {
			t.Errorf("%s gave the errors %v", name, codes)
		}
	}
}

func TestALoginRunsOutUnlessRenewed(t *testing.T) {
	t.Parallel()
	var log brokertest.Log
	b := brokertest.Start(t, withSASL, log.Collect,
		func(c *broker.Config) { c.Security.SessionLifetime = 3 * time.Second })
	client := b.Client(kgo.SASL(passwordMechanisms(brokertest.Admin, rights.Password)[2]))
	users, err := rights.CreateUsers("ada")
	must.Succeed(t, err)
	_, err = users.RequestWith(t.Context(), client)
	must.Succeed(t, err)

	renewing, lapsing, switching := b.Dial().Login("ada"), b.Dial().Login("ada"), b.Dial().Login("ada")
	switched := switching.TryLogin(brokertest.Admin, rights.Password)
	if switched.ErrorCode != kerr.SaslAuthenticationFailed.Code {
		t.Errorf("a connection changed its principal: %+v", switched)
	}
	brokertest.Eventually(t, "the login runs out", func() bool {
		lapsing.Send(&kmsg.ListGroupsRequest{})
		_, err := lapsing.Receive(&kmsg.ListGroupsRequest{})
		return err != nil
	})
	awaitLine(t, &log, "the login of User:ada has run out")
	if resp := renewing.TryLogin("ada", rights.Password); resp.ErrorCode != 0 || resp.SessionLifetimeMillis <= 0 ||
		resp.SessionLifetimeMillis > 3000 {
		t.Fatalf("the renewal gave %+v", resp)
	}
	succeed(t, renewing, &kmsg.ListGroupsRequest{})
}

func TestTheAdministratorIsCreatedOnce(t *testing.T) {
	t.Parallel()
	first := brokertest.Start(t, withSASL)
	var log brokertest.Log
	second := first.Start(log.Collect, func(c *broker.Config) { c.Security.AdminPassword = "another" })
	second.Dial().Login(brokertest.Admin)
	if second.Dial().TryLogin(brokertest.Admin, "another").ErrorCode == 0 ||
		!log.Has("the administrator exists with another password") {
		t.Error("a later flag changed the password, or was ignored in silence")
	}
}

func TestTokens(t *testing.T) {
	t.Parallel()
	issuer, other := certtest.StartIssuer(t), certtest.StartIssuer(t)
	var log brokertest.Log
	b := brokertest.Start(t, withSASL, log.Collect, func(c *broker.Config) {
		c.Security.OAuth = auth.TokenSettings{JWKSURL: issuer.URL, Issuer: issuer.URL, Audience: certtest.Audience}
	})
	try := func(version int16, token string) *kmsg.SASLAuthenticateResponse {
		return logIn(t, b.Dial(), version,
			oauth.Auth{Token: token, Extensions: map[string]string{"trace": "on"}}.AsMechanism())
	}
	if resp := try(1, issuer.Token("ada", nil)); resp.ErrorCode != 0 ||
		resp.SessionLifetimeMillis < (50*time.Minute).Milliseconds() {
		t.Errorf("a good token gave %+v", resp)
	}
	for name, token := range map[string]string{
		"that has expired":     issuer.Token("ada", map[string]any{"exp": time.Now().Add(-time.Hour).Unix()}),
		"that never expires":   issuer.Token("ada", map[string]any{"exp": nil}),
		"for another audience": issuer.Token("ada", map[string]any{"aud": "billing"}),
		"of another issuer":    issuer.Token("ada", map[string]any{"iss": other.URL}),
		"with no subject":      issuer.Token("", nil),
		"with an unknown key":  other.Token("ada", map[string]any{"iss": issuer.URL}),
		"with no signature":    "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhZGEifQ.",
	} {
		if resp := try(1, token); resp.ErrorCode != kerr.SaslAuthenticationFailed.Code || log.Has(token) {
			t.Errorf("a token %s gave %+v, or is in the log", name, resp)
		}
	}
	awaitLine(t, &log, "a login failed", "principal=User:ada", "token is expired")
	issuer.Rotate()
	brokertest.Eventually(t, "a new key is accepted",
		func() bool { return try(0, issuer.Token("ada", nil)).ErrorCode == 0 })
}
