package forward

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/google/uuid"
)

// shake runs both ends on loopback, and returns what the dialer sent too.
func shake(
	t *testing.T,
	dialerSecret, listenerSecret string,
	hello Hello,
	self uuid.UUID,
) (got Hello, sent []byte, openErr, acceptErr error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	opened := make(chan error, 1)
	go func() {
		socket, err := net.Dial("tcp", listener.Addr().String())
		if err == nil {
			defer socket.Close()
			err = Open(socket, []byte(dialerSecret), hello)
		}
		opened <- err
	}()
	socket, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	var heard bytes.Buffer
	got, acceptErr = accept(readWriter{io.TeeReader(socket, &heard), socket}, []byte(listenerSecret), self)
	_ = socket.Close()
	return got, heard.Bytes(), <-opened, acceptErr
}

type readWriter struct {
	io.Reader
	io.Writer
}

func TestHandshake(t *testing.T) {
	const secret = "the cluster's secret"
	hello := Hello{To: uuid.New(), Listener: 1, Host: "127.0.0.1"}
	got, sent, openErr, acceptErr := shake(t, secret, secret, hello, hello.To)
	if openErr != nil || acceptErr != nil || got.To != hello.To || got.Listener != 1 || got.Host != hello.Host {
		t.Fatalf("the handshake gave %+v, %v, %v", got, openErr, acceptErr)
	}
	if bytes.Contains(sent, []byte(secret)) {
		t.Error("the secret was sent")
	}
	if _, err := accept(readWriter{bytes.NewReader(sent), io.Discard}, []byte(secret), hello.To); !errors.Is(
		err,
		ErrRefused,
	) {
		t.Errorf("a recorded handshake gave %v", err)
	}
	if _, _, openErr, acceptErr := shake(t, "another", secret, hello, hello.To); openErr == nil ||
		!errors.Is(acceptErr, ErrRefused) {
		t.Errorf("another cluster's broker gave %v, %v", openErr, acceptErr)
	}
	if _, _, openErr, acceptErr := shake(t, secret, secret, hello, uuid.New()); openErr == nil || acceptErr == nil {
		t.Errorf("a stream for another session gave %v, %v", openErr, acceptErr)
	}
}

func TestEachEndRefusesAStranger(t *testing.T) {
	noise := strings.Repeat("\x00", 100)
	for _, says := range []string{noise, "VPER\x00\x01" + noise} {
		if err := Open(readWriter{strings.NewReader(says), io.Discard}, []byte("secret"), Hello{}); !errors.Is(
			err,
			ErrRefused,
		) {
			t.Errorf("Open of %.6q gave %v", says, err)
		}
		if _, err := accept(readWriter{strings.NewReader(says), io.Discard}, []byte("secret"), uuid.Nil); !errors.Is(
			err,
			ErrRefused,
		) {
			t.Errorf("Accept of %.6q gave %v", says, err)
		}
	}
}
