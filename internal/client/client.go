// Package client is the command line's Kafka client. No call creates a topic or a group as a side effect, and errors
// are worded for the person at the terminal.
//
// Start at Connect. Every request goes through franz-go's kgo. Admin calls (topics.go, groups.go, acls.go, users.go)
// share the Client's connections. A producer (produce*.go) or a consumer (consume*.go) has a kgo client of its own.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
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
}

// Client is a connection pool to one cluster.
type Client struct {
	addresses []string
	login     sasl.Mechanism // nil for none
	timeout   time.Duration
	tls       *tls.Config // nil for none
	// admin sends the requests that this package builds itself.
	admin *kgo.Client
	// created holds, by name, when this Client asked to create a topic. Some brokers may not know of it yet.
	created sync.Map

	notifying sync.Mutex
	notify    func(string)
}

// Connect returns a Client once a broker has answered.
func Connect(ctx context.Context, config Config) (_ *Client, err error) {
	c := &Client{timeout: config.Timeout, notify: config.Notify}
	if c.addresses, err = parseBrokers(config.Brokers); err != nil {
		return nil, err
	}
	if c.timeout <= 0 {
		return nil, errors.New("--timeout must be above zero")
	}
	if c.tls, err = config.Security.tlsConfig(); err != nil {
		return nil, err
	}
	if c.login, err = config.Security.mechanism(); err != nil {
		return nil, err
	}
	if c.admin, err = c.newAdminClient(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	noTopics := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	if _, err := noTopics.RequestWith(ctx, c.admin); err != nil {
		c.Close()
		return nil, c.explainFirstFailure(err)
	}
	return c, nil
}

// Close ends the connections.
func (c *Client) Close() { c.admin.Close() }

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
