// Package client is the command line's Kafka client. No call creates a topic or a group as a side effect, and errors
// are worded for the person at the terminal.
//
// Start at Connect, which takes the one Config that serves both libraries. Admin calls (topics.go, alter.go, groups.go)
// go through kafka-go. Those that it lacks or reads with losses, such as ACLs and the members of a group, go through
// franz-go's kgo, as do records and group membership (produce*.go, consume*.go). An import works on all
// topics at once, through layout.go, link.go and inventory.go.
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

const (
	clientID    = "varve-cli"
	defaultPort = "9092"
)

// Config says how to reach a cluster.
type Config struct {
	// Brokers are HOST:PORT addresses, separated by commas. Any one of them is enough.
	Brokers  string
	Security Security
	// Timeout is how long one step may take, retries included.
	Timeout time.Duration
	// Notify receives what the user should know that is not a failure. It may be nil.
	Notify func(message string)
	// Foreign says that the cluster need not be a Varve, so that errors give no advice that is only true of one.
	Foreign bool
}

// Client is a connection pool to one cluster.
type Client struct {
	addresses []string
	login     sasl.Mechanism // nil for none
	timeout   time.Duration
	foreign   bool

	dialer    *dialer
	transport *kafka.Transport
	kafka     *kafka.Client
	// requests sends the kmsg requests that this package builds itself.
	requests *kgo.Client
	// created holds, by name, when this Client asked to create a topic. Some brokers may not know of it yet.
	created sync.Map

	notifying sync.Mutex
	notify    func(string)
}

// Connect returns a Client once a broker has answered.
func Connect(ctx context.Context, config Config) (_ *Client, err error) {
	c := &Client{timeout: config.Timeout, foreign: config.Foreign, notify: config.Notify, dialer: &dialer{}}
	if c.addresses, err = parseBrokers(config.Brokers); err != nil {
		return nil, err
	}
	if c.timeout <= 0 {
		return nil, errors.New("--timeout must be above zero")
	}
	if c.dialer.tls, err = config.Security.tlsConfig(); err != nil {
		return nil, err
	}
	if c.login, err = config.Security.mechanism(); err != nil {
		return nil, err
	}
	c.transport = &kafka.Transport{ClientID: clientID, Dial: c.dialer.dial, DialTimeout: min(c.timeout, 5*time.Second)}
	if c.login != nil {
		c.transport.SASL = kafkaGoLogin{Mechanism: c.login}
	}
	c.kafka = &kafka.Client{Addr: seeds(c.addresses), Transport: c.transport, Timeout: c.timeout}
	if c.requests, err = c.newRequestClient(); err != nil {
		return nil, err
	}
	if _, err := c.metadata(ctx); err != nil {
		c.Close()
		return nil, c.explainFirstFailure(reword(err))
	}
	return c, nil
}

// Close ends the connections.
func (c *Client) Close() {
	c.transport.CloseIdleConnections()
	c.requests.Close()
}

func (c *Client) notifyf(format string, args ...any) {
	if c.notify != nil {
		c.notifying.Lock()
		defer c.notifying.Unlock()
		c.notify(fmt.Sprintf(format, args...))
	}
}

func parseBrokers(list string) (addresses []string, err error) {
	for _, typed := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if strings.Contains(typed, "@") {
			return nil, errors.New("--brokers takes HOST:PORT, without a user or a password")
		}
		address := typed
		if scheme, rest, found := strings.Cut(typed, "://"); found && strings.EqualFold(scheme, "plaintext") {
			address = rest // Kafka's own settings write an address like this.
		}
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			address += ":" + defaultPort
		}
		_, port, err := net.SplitHostPort(address)
		number, portErr := strconv.ParseUint(port, 10, 16)
		if err != nil || portErr != nil || number == 0 || isNumber(typed) {
			return nil, fmt.Errorf("%q is not a broker address; write it like localhost:9092", typed)
		}
		addresses = append(addresses, address)
	}
	if len(addresses) == 0 {
		return nil, errors.New("--brokers is empty; write it like localhost:9092")
	}
	return addresses, nil
}

func isNumber(text string) bool {
	_, err := strconv.ParseInt(text, 10, 64)
	return err == nil
}
