package security

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/api"
)

// saslHandshake chooses a mechanism. A second handshake renews a login (KIP-368).
func (h *Handlers) saslHandshake(_ context.Context, c *api.Call, req *kmsg.SASLHandshakeRequest) api.Finisher {
	resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
	switch offered := h.Authenticator.Mechanisms; {
	case c.Forwarded || !h.Authenticator.Listeners[c.Listener].SASL:
		resp.ErrorCode = kerr.IllegalSaslState.Code
		h.Audit.Warn("a client began SASL on a listener that has none: set its security.protocol to PLAINTEXT or SSL",
			"client", c.Host)
	case c.InProgress() || c.LoggedIn() && (req.Version == 0 || req.Mechanism != c.Mechanism):
		resp.ErrorCode = kerr.IllegalSaslState.Code
		h.Authenticator.Fail(&c.Login, "", errors.New("the handshake is out of turn, or changes the mechanism"))
	case !slices.Contains(offered, req.Mechanism):
		resp.ErrorCode, resp.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, offered
		cause := fmt.Errorf("mechanism %.40q is not one of %s", req.Mechanism, strings.Join(offered, ", "))
		h.Authenticator.Fail(&c.Login, "", cause)
	default:
		resp.SupportedMechanisms = offered
		h.Authenticator.Begin(&c.Login, req.Mechanism, req.Version == 0)
	}
	return func(context.Context) (api.Reply, error) { return c.Reply(resp) }
}
