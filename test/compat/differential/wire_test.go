//go:build integration

package differential

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	answerTimeout = time.Minute
	clientID      = "differential"
)

// errClosed says that the broker closed the connection, which is compared like any other answer.
var errClosed = errors.New("the broker closed the connection")

// wire is a bare connection. A client library would retry, pick versions and mend requests, which is what the cases
// must decide for themselves.
type wire struct {
	net.Conn
	correlationID int32
}

func (w *wire) write(req kmsg.Request) error {
	w.correlationID++
	id := clientID
	// Behind one address, two equal requests for a list would look like one tool's, and only one would get the list.
	if slices.Contains([]kmsg.Key{kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeLogDirs}, kmsg.Key(req.Key())) {
		id += "-" + w.LocalAddr().String()
	}
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(id)).AppendRequest(nil, req, w.correlationID)
	_, err := w.Write(frame)
	return hangUp(err)
}

// read decodes the answer to the last request into resp.
func (w *wire) read(resp kmsg.Response) error {
	if err := w.SetReadDeadline(time.Now().Add(answerTimeout)); err != nil {
		return err
	}
	var size uint32
	if err := binary.Read(w, binary.BigEndian, &size); err != nil {
		return hangUp(err)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(w, frame); err != nil {
		return err
	}
	if got := int32(binary.BigEndian.Uint32(frame)); got != w.correlationID {
		return fmt.Errorf("got the answer to request %d, want %d", got, w.correlationID)
	}
	body := frame[4:]
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // The header's empty tag section.
	}
	return resp.ReadFrom(body)
}

func hangUp(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return errClosed
	}
	return err
}
