package security

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
)

// saslAuthenticate carries one message of the mechanism's exchange, after SaslHandshake v1.
func (h *Handlers) saslAuthenticate(ctx context.Context, c *api.Call, req *kmsg.SASLAuthenticateRequest) api.Finisher {
	resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
	finish := func(context.Context) (api.Reply, error) { return c.Reply(resp) }
	if !c.InProgress() {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		resp.ErrorMessage = new("SaslAuthenticate must follow a SaslHandshake.")
		if !c.LoggedIn() {
			h.Authenticator.Fail(&c.Login, "", errors.New("no handshake came first"))
		}
		return finish
	}
	resp.SASLAuthBytes = h.Authenticator.Step(ctx, &c.Login, req.SASLAuthBytes)
	switch {
	case c.Failed:
		resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		resp.ErrorMessage = new("Authentication failed: " +
			"the credentials are not valid for SASL mechanism " + c.Mechanism)
	case !c.InProgress() && !c.Expires.IsZero():
		resp.SessionLifetimeMillis = max(1, time.Until(c.Expires).Milliseconds())
	}
	return finish
}
