package client

import (
	"crypto/tls"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
)

// Endpoint is what another Kafka library needs to reach the same cluster as the same user.
type Endpoint struct {
	Brokers []string
	TLS     *tls.Config    // nil for plain text
	Login   sasl.Mechanism // nil for none
}

// Endpoint returns the addresses and credentials that Connect has found to work.
func (c *Client) Endpoint() Endpoint {
	return Endpoint{Brokers: strings.Split(c.kafka.Addr.String(), ","), TLS: c.dialer.tls, Login: c.transport.SASL}
}
