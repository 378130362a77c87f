package client

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxResponseBytes is enough for the largest batch on top of a full fetch.
const maxResponseBytes = 128 << 20

var errNotOffered = errors.New("the broker does not offer this request")

// rawRequest carries a kmsg request over kafka-go's transport. It is for the requests that kafka-go lacks, and for
// those whose answers it reads with losses: it cannot read the subscriptions of current clients, for example.
type rawRequest struct {
	request kmsg.Request
	offered bool
}

type rawResponse struct{ kmsg.Response }

func (r rawResponse) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.Key()) }
func (r *rawRequest) ApiKey() protocol.ApiKey { return protocol.ApiKey(r.request.Key()) }

// Required implements protocol.RawExchanger.
func (r *rawRequest) Required(versions map[protocol.ApiKey]int16) bool {
	_, r.offered = versions[r.ApiKey()]
	return true
}

// RawExchange implements protocol.RawExchanger. The correlation id is always 0, because the transport has only one
// request in flight on a connection, and closes the connection after an error.
func (r *rawRequest) RawExchange(conn io.ReadWriter) (protocol.Message, error) {
	name := kmsg.NameForKey(r.request.Key())
	if !r.offered {
		return nil, fmt.Errorf("%s: %w", name, errNotOffered)
	}
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))
	frame := formatter.AppendRequest(nil, r.request, 0)
	if frame == nil {
		return nil, fmt.Errorf("%s: a name is longer than Kafka's limit of 32,767 bytes", name)
	}
	if _, err := conn.Write(frame); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, fmt.Errorf("no answer to %s: %w", name, err)
	}
	response := r.request.ResponseKind()
	headerSize := uint32(4)
	if response.IsFlexible() {
		headerSize++ // Kafka defines no tags for this header.
	}
	if size < headerSize || size > maxResponseBytes {
		return nil, fmt.Errorf("the answer to %s claims %d bytes", name, size)
	}
	frame = make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil, fmt.Errorf("the answer to %s broke off: %w", name, err)
	}
	if err := response.ReadFrom(frame[headerSize:]); err != nil {
		return nil, fmt.Errorf("the answer to %s is malformed: %w", name, err)
	}
	return rawResponse{response}, nil
}

type brokerRequest struct {
	*rawRequest
	id int32
}

// Broker implements protocol.BrokerMessage.
func (r brokerRequest) Broker(protocol.Cluster) (protocol.Broker, error) {
	return protocol.Broker{ID: r.id}, nil
}

type groupRequest struct {
	*rawRequest
	group string
}

// Group implements protocol.GroupMessage.
func (r groupRequest) Group() string { return r.group }

// askBroker sends a request, at the version set in it, to one broker.
func askBroker[R kmsg.Response](ctx context.Context, c *Client, id int32, request kmsg.Request) (R, error) {
	return ask[R](ctx, c, brokerRequest{&rawRequest{request: request}, id})
}

// askCoordinator sends a request, at the version set in it, to a group's coordinator.
func askCoordinator[R kmsg.Response](ctx context.Context, c *Client, group string, request kmsg.Request) (R, error) {
	return ask[R](ctx, c, groupRequest{&rawRequest{request: request}, group})
}

func ask[R kmsg.Response](ctx context.Context, c *Client, request protocol.Message) (response R, err error) {
	message, err := c.transport.RoundTrip(ctx, c.kafka.Addr, request)
	if err != nil {
		return response, err
	}
	return message.(rawResponse).Response.(R), nil
}

// anyBroker is the id that makes the transport dial a seed.
const anyBroker = -1

// askAnyBroker sends a request that any broker can answer, and passes the response to read. It retries both.
func askAnyBroker[R kmsg.Response](ctx context.Context, c *Client, request kmsg.Request, read func(R) error) error {
	send := func(ctx context.Context, r kmsg.Request) (R, error) { return askBroker[R](ctx, c, anyBroker, r) }
	return call(ctx, c, send, request, read)
}
