package harness

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/varvelog/varve/base/wake"
)

// StartDelay starts a proxy for the plain-HTTP store at addr, and returns its address. The proxy delays each GET by
// get, and any other request by put. Unlike a BucketProxy it reads only the head of a request, and on Linux the kernel
// copies the bodies, so it takes little CPU from a measurement.
func StartDelay(t testing.TB, addr string, put, get time.Duration) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { delayLine{t, put, get}.serve(ctx, client, addr) })
		}
	})
	t.Cleanup(func() {
		stop()
		_ = listener.Close()
		serving.Wait()
	})
	return listener.Addr().String()
}

type delayLine struct {
	t        testing.TB
	put, get time.Duration
}

func (d delayLine) serve(ctx context.Context, client net.Conn, addr string) {
	store, err := net.Dial("tcp", addr)
	if err != nil {
		_ = client.Close()
		return
	}
	ctx, hangUp := context.WithCancel(ctx)
	var copying sync.WaitGroup
	defer copying.Wait()
	copying.Go(func() {
		defer hangUp()
		_, _ = io.Copy(client, store)
	})
	copying.Go(func() {
		defer hangUp()
		for requests := bufio.NewReader(client); d.pass(ctx, requests, client, store); {
		}
	})
	<-ctx.Done()
	_, _ = client.Close(), store.Close()
}

// pass forwards one request, and reports whether another may follow.
func (d delayLine) pass(ctx context.Context, requests *bufio.Reader, client, store net.Conn) bool {
	var head []byte
	var length int
	for !bytes.HasSuffix(head, []byte("\r\n\r\n")) {
		line, err := requests.ReadString('\n')
		if err != nil {
			return false
		}
		head = append(head, line...)
		switch name, value, _ := strings.Cut(line, ":"); strings.ToLower(name) {
		case "content-length":
			length, _ = strconv.Atoi(strings.TrimSpace(value))
		case "transfer-encoding":
			d.t.Error("the delay cannot find the end of a chunked request")
			return false
		}
	}
	delay := d.put
	if bytes.HasPrefix(head, []byte("GET ")) {
		delay = d.get
	}
	// The reader has taken the start of the body with the head.
	start, _ := requests.Peek(min(length, requests.Buffered()))
	head = append(head, start...)
	_, _ = requests.Discard(len(start))
	if !wake.Sleep(ctx, delay) {
		return false
	}
	if _, err := store.Write(head); err != nil {
		return false
	}
	_, err := io.CopyN(store, client, int64(length-len(start)))
	return err == nil
}
