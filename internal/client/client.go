// Package client is the command line's Kafka client, built on kafka-go. No call creates a topic
// or a group as a side effect, and errors are worded for the person at the terminal.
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
}

// Client is a connection pool to one cluster.
type Client struct {
	dialer    *dialer
	transport *kafka.Transport
	kafka     *kafka.Client
	timeout   time.Duration

	notifying sync.Mutex
	notify    func(string)
}

// Connect returns a Client once a broker has answered. Every connection of the package
// comes from the transport that is set up here.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	addresses, err := parseBrokers(cfg.Brokers)
	if err != nil {
		return nil, err
	}
	if cfg.Timeout <= 0 {
		return nil, errors.New("--timeout must be above zero")
	}
	d := &dialer{}
	transport := &kafka.Transport{ClientID: clientID, Dial: d.dial, DialTimeout: min(cfg.Timeout, 5*time.Second)}
	if d.tls, err = cfg.Security.tlsConfig(); err != nil {
		return nil, err
	}
	if transport.SASL, err = cfg.Security.mechanism(); err != nil {
		return nil, err
	}
	c := &Client{
		dialer:    d,
		transport: transport,
		kafka:     &kafka.Client{Addr: seeds(addresses), Transport: transport, Timeout: cfg.Timeout},
		timeout:   cfg.Timeout,
		notify:    cfg.Notify,
	}
	if _, err := c.metadata(ctx); err != nil {
		c.Close()
		if explained := cfg.Security.explain(strings.Join(addresses, ", "), transport.SASL, err); explained != nil {
			return nil, explained
		}
		return nil, fmt.Errorf("no Kafka broker answers at %s (%w); start one with 'varve dev', or name one with --brokers",
			strings.Join(addresses, ", "), rootCause(err))
	}
	return c, nil
}

// Close ends the connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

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
			address = rest // As Kafka's own settings spell it.
		}
		if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
			address += ":" + defaultPort
		}
		_, port, err := net.SplitHostPort(address)
		if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 || isNumber(typed) {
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
