package release

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

// The dialer here follows docs/format/peer.md and shares no code with the broker. It stands for the first release
// during an upgrade, and for a later release that falls back to version 1.
func TestPeerHandshakeOfVersion1(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, t.TempDir())
	b := s.Start()
	session := s.lines(
		`SELECT unnest(ARRAY[id::text, peer_address, (SELECT encode(peer_secret, 'hex') FROM cluster)]) FROM sessions`,
	)
	id, address, secret := session[0], session[1], must(hex.DecodeString(session[2]))(t)

	for _, version := range []byte{1, future} {
		conn := b.Dial()
		conn.Conn = must(net.Dial("tcp", address))(t)
		t.Cleanup(func() { _ = conn.Close() })
		ok(t, conn.SetDeadline(time.Now().Add(brokertest.Timeout)))
		receive := func(size int) []byte {
			data := make([]byte, size)
			must(io.ReadFull(conn, data))(t)
			return data
		}
		nonce := make([]byte, 32)
		must(conn.Write(slices.Concat([]byte{'V', 'P', 'E', 'R', 0, version}, nonce)))(t)
		greeting := receive(38)
		same(t, "the magic", string(greeting[:4]), "VPER")

		hello := fmt.Appendf(nil, `{"to":%q,"listener":0,"host":"192.0.2.1","principal":"User:admin","unknown":true}`,
			id)
		proof := func(role string) []byte {
			mac := hmac.New(sha256.New, secret)
			mac.Write(slices.Concat([]byte(role), nonce, greeting[6:], hello))
			return mac.Sum(nil)
		}
		must(conn.Write(slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(hello))), hello, proof("open"))))(t)
		same(t, "the listener's proof", receive(32), proof("accept"))
		accepted(t, brokertest.Do[*kmsg.ListGroupsResponse](conn, &kmsg.ListGroupsRequest{}).ErrorCode)
	}
}
