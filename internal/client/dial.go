package client

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// seedNetwork is a made-up network name, by which the dialer knows the connections that any broker may answer.
const seedNetwork = "seed"

// seeds are the addresses that the user gave, as one net.Addr. kafka-go splits both of its parts at the commas.
type seeds []string

func (s seeds) String() string  { return strings.Join(s, ",") }
func (s seeds) Network() string { return strings.Repeat(seedNetwork+",", len(s)-1) + seedNetwork }

// dialer lets a command outlive the broker that it was pointed at, by dialling another known broker in place of a seed
// that is gone. Without it kafka-go asks only the seeds for metadata, and keeps their last answer for ever.
type dialer struct {
	// tls is applied here, because the transport would check the other broker's certificate against the seed's name.
	tls   *tls.Config
	known atomic.Pointer[[]kafka.Broker]
}

// remember replaces the known brokers, so that a command that runs for long can outlive all those that it began with.
func (d *dialer) remember(brokers []kmsg.MetadataResponseBroker) {
	var known []kafka.Broker
	for _, b := range brokers {
		known = append(known, kafka.Broker{Host: b.Host, Port: int(b.Port)})
	}
	if len(known) > 0 {
		d.known.Store(&known)
	}
}

func (d *dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	known := d.known.Load()
	if network != seedNetwork || known == nil {
		return d.open(ctx, address)
	}
	// A machine that is off never answers, so each attempt gets only half of the time that is left.
	deadline, _ := ctx.Deadline()
	attempt := func(address string) (net.Conn, error) {
		limited, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
		return d.open(limited, address)
	}
	conn, err := attempt(address)
	if err == nil {
		return conn, nil
	}
	for _, i := range rand.Perm(len(*known)) {
		if other := addressOf((*known)[i]); other != address {
			if conn, err := attempt(other); err == nil {
				return conn, nil
			}
		}
	}
	return nil, err
}

func (d *dialer) open(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || d.tls == nil {
		return conn, err
	}
	config := d.tls.Clone()
	config.ServerName, _, _ = net.SplitHostPort(address) // The address is well formed, or the dial would have failed.
	return tls.Client(conn, config), nil
}

func addressOf(b kafka.Broker) string { return net.JoinHostPort(b.Host, strconv.Itoa(b.Port)) }
