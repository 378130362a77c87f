package binding

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/wake"
)

// An idle cluster sends the bucket nothing, so the bucket cannot say whether its brokers are running. This file asks
// them on their peer listeners instead. docs/format/peer.md specifies the question and the answer.

// QuestionMagic begins a question, and the answer to one.
const QuestionMagic = "VASK"

const (
	questionVersion = 1
	// A broker of an earlier release does not know the question, and replies with a greeting that begins with this.
	streamMagic = "VPER"
	askTimeout  = 2 * time.Second
	askPause    = 100 * time.Millisecond
)

var errEarlierRelease = errors.New("a broker of an earlier release is running there")

type question struct {
	Magic   [4]byte
	Version uint16
	Cluster uuid.UUID
}

type answer struct {
	Magic   [4]byte
	Version uint16
	// Renewals is 0 unless the broker is of that cluster and holds a lease.
	Renewals int64
}

// Answer reads a question from a connection, and replies. renewals returns how often this broker's session has renewed
// its lease in the given cluster, or 0 if it does not hold one there now.
func Answer(socket net.Conn, renewals func(cluster uuid.UUID) int64) error {
	_ = socket.SetDeadline(time.Now().Add(askTimeout))
	var q question
	if err := binary.Read(socket, binary.BigEndian, &q); err != nil {
		return err
	}
	return binary.Write(socket, binary.BigEndian, answer{q.Magic, questionVersion, renewals(q.Cluster)})
}

// ask returns the broker's count of renewals, or 0 if it does not serve the cluster. An error means that this cannot be
// found out from here.
func (b Broker) ask(ctx context.Context, cluster uuid.UUID) (int64, error) {
	if b.isOnAnotherLoopback() {
		return 0, errors.New("its peer listener is on the loopback address of another machine")
	}
	socket, err := (&net.Dialer{Timeout: askTimeout}).DialContext(ctx, "tcp", b.PeerAddress)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer func() { _ = socket.Close() }()
	_ = socket.SetDeadline(time.Now().Add(askTimeout))
	q, a := question{[4]byte([]byte(QuestionMagic)), questionVersion, cluster}, answer{}
	if err = binary.Write(socket, binary.BigEndian, q); err == nil {
		err = binary.Read(socket, binary.BigEndian, &a)
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it closed the connection without an answer")
	}
	if string(a.Magic[:]) == streamMagic {
		err = errEarlierRelease
	} else if err == nil && a.Magic != q.Magic {
		err = errors.New("what listens there did not understand the question")
	}
	if err != nil {
		return 0, err
	}
	return a.Renewals, nil
}

func (b Broker) isOnAnotherLoopback() bool {
	host, _, _ := net.SplitHostPort(b.PeerAddress)
	self, _ := os.Hostname()
	return net.ParseIP(host).IsLoopback() && !strings.HasPrefix(b.Place, strconv.Quote(self)+" ")
}

// findServing returns one of the brokers that is renewing a lease in the cluster, or nil. With nil, it returns an error
// if some broker could not be asked.
func findServing(ctx context.Context, cluster uuid.UUID, brokers []Broker) (*Broker, error) {
	serving := make([]bool, len(brokers))
	var asking errgroup.Group
	for i, b := range brokers {
		asking.Go(func() (err error) {
			// A broker of an earlier release is running but cannot say more, so it counts as serving.
			if serving[i], err = b.isServing(ctx, cluster); errors.Is(err, errEarlierRelease) {
				serving[i] = true
			} else if err != nil {
				return fmt.Errorf("the broker %s could not be asked at %s: %w", b.Place, b.PeerAddress, err)
			}
			return nil
		})
	}
	err := asking.Wait()
	for i := range brokers {
		if serving[i] {
			return &brokers[i], nil
		}
	}
	return nil, err
}

// isServing asks until the broker has renewed its lease or lost it, because a broker that has just lost its database
// still holds its lease for a moment.
func (b Broker) isServing(ctx context.Context, cluster uuid.UUID) (bool, error) {
	first, err := b.ask(ctx, cluster)
	latest := first
	for err == nil && latest != 0 && latest == first {
		if !wake.Sleep(ctx, askPause) {
			return false, ctx.Err()
		}
		latest, err = b.ask(ctx, cluster)
	}
	return latest != 0, err
}
