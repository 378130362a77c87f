package forward

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/auth"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// ErrRefused means that the other end of a stream is not a broker of this cluster, or disagrees about TLS.
var ErrRefused = errors.New("peer refused")

const version = 1

var magic = [4]byte{'V', 'P', 'E', 'R'}

// Hello says whose requests a stream carries, and for which session.
type Hello struct {
	To model.SessionID `json:"to"`
	// Listener is the position of the listener that the client used.
	Listener int `json:"listener"`
	// Host is the client's IP address.
	Host string `json:"host"`
	// Principal is who the client logged in as.
	Principal string `json:"principal"`
	// MergesBrokers is that habit of the client, which decides how addresses are spelled for it.
	MergesBrokers bool `json:"merges_brokers,omitempty"`
	// Purpose is empty for a stream that carries a client's requests.
	Purpose string `json:"purpose,omitempty"`
}

// PurposeWatch marks a stream that carries nothing, and that the peer keeps open for as long as its process runs.
const PurposeWatch = "watch"

// PurposeTransactions marks a stream on which a transaction coordinator gives its notices to a leader.
const PurposeTransactions = "transactions"

// PurposeProduce marks a stream on which a broker relays one client's batches to their leader.
const PurposeProduce = "produce"

// PurposePlans marks a stream on which a broker asks a leader where one consumer's next batches are.
const PurposePlans = "plans"

// Client returns the client whose requests the stream carries.
func (h Hello) Client() *api.Client {
	login := auth.Login{Host: h.Host, Principal: cmp.Or(h.Principal, access.Anonymous)}
	habits := api.Habits{MergesBrokers: h.MergesBrokers}
	return &api.Client{Login: login, Listener: h.Listener, Forwarded: true, Habits: habits}
}

// greeting is what each end sends first.
type greeting struct {
	Magic   [4]byte
	Version uint16
	Nonce   [32]byte
}

// greet exchanges greetings, and returns both nonces, the dialer's first.
func greet(stream io.ReadWriter, dialer bool) ([]byte, error) {
	mine, theirs := greeting{Magic: magic, Version: version}, greeting{}
	_, _ = rand.Read(mine.Nonce[:]) // It never fails.
	if err := binary.Write(stream, binary.BigEndian, mine); err != nil {
		return nil, err
	}
	// It is read field by field, since a Kafka client on the wrong port may send less than a greeting.
	for _, field := range []any{&theirs.Magic, &theirs.Version, &theirs.Nonce} {
		if err := binary.Read(stream, binary.BigEndian, field); err != nil {
			return nil, err
		}
		if bytes.HasPrefix(theirs.Magic[:], tlsHandshake) {
			return nil, fmt.Errorf("%w: it speaks TLS, and this broker has no --peer-tls", ErrRefused)
		}
		if theirs.Magic != magic {
			return nil, fmt.Errorf("%w: it is not a Varve broker", ErrRefused)
		}
	}
	// Both ends speak the lower of the two versions.
	if theirs.Version < 1 {
		return nil, fmt.Errorf("%w: it speaks no version of the peer protocol", ErrRefused)
	}
	if dialer {
		return slices.Concat(mine.Nonce[:], theirs.Nonce[:]), nil
	}
	return slices.Concat(theirs.Nonce[:], mine.Nonce[:]), nil
}

func proof(secret []byte, role string, nonces, hello []byte) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write(slices.Concat([]byte(role), nonces, hello))
	return mac.Sum(nil)
}

func checkProof(stream io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(stream, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return fmt.Errorf("%w: it does not know this cluster's secret", ErrRefused)
	}
	return nil
}

// Open runs the dialing end of the handshake. After it, the stream carries one client's Kafka frames, unchanged.
func Open(stream io.ReadWriter, secret []byte, hello Hello) error {
	nonces, err := greet(stream, true)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(hello)
	if err != nil {
		return err
	}
	message := binary.BigEndian.AppendUint16(nil, uint16(len(encoded)))
	if _, err := stream.Write(slices.Concat(message, encoded, proof(secret, "open", nonces, encoded))); err != nil {
		return err
	}
	return checkProof(stream, proof(secret, "accept", nonces, encoded))
}

// accept runs the listening end of the handshake, for the broker whose session is self.
func accept(stream io.ReadWriter, secret []byte, self model.SessionID) (Hello, error) {
	nonces, err := greet(stream, false)
	if err != nil {
		return Hello{}, err
	}
	var size uint16
	if err := binary.Read(stream, binary.BigEndian, &size); err != nil {
		return Hello{}, err
	}
	encoded, err := io.ReadAll(io.LimitReader(stream, int64(size)))
	if err != nil {
		return Hello{}, err
	}
	if err := checkProof(stream, proof(secret, "open", nonces, encoded)); err != nil {
		return Hello{}, err
	}
	var hello Hello
	if err := json.Unmarshal(encoded, &hello); err != nil {
		return Hello{}, err
	}
	if hello.To != self {
		return Hello{}, fmt.Errorf("the stream is for session %s, which is not this broker's", hello.To)
	}
	_, err = stream.Write(proof(secret, "accept", nonces, encoded))
	return hello, err
}

// tlsHandshake is the first bytes that a TLS client sends.
var tlsHandshake = []byte{0x16, 0x03}

// encrypt starts TLS on a socket: as the server if config is given, and otherwise as the client. It returns the secret
// to use in the handshake, which is bound to this TLS session. The proofs therefore fail if anyone stands in between,
// and so certificates are not verified, and need not name the address that a broker happens to have.
func encrypt(socket net.Conn, config *tls.Config, secret []byte) (net.Conn, []byte, error) {
	var conn *tls.Conn
	if config != nil {
		conn = tls.Server(socket, config)
	} else {
		conn = tls.Client(socket, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13})
	}
	if err := conn.Handshake(); err != nil {
		if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
			err = fmt.Errorf("%w: it does not speak TLS, and this broker has --peer-tls", ErrRefused)
		}
		return socket, nil, err
	}
	state := conn.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-varve-peer", nil, 32)
	return conn, proof(secret, "tls", binding, nil), err
}
