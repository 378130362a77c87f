package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/varvelog/varve/base/bufpool"
)

const (
	dialTimeout = 3 * time.Second

	// Uploads and read-ahead overlap far more than the SDKs' 10 and 16 idle connections allow for.
	idleConnections = 128

	uploadWriteBytes = 512 << 10

	// writeTimeout ends an upload that has stalled, long before the deadline of a large one.
	writeTimeout = 30 * time.Second

	// maxSettingsBytes is enough for the 1,000 lifecycle rules that S3 allows, each with the longest prefix.
	maxSettingsBytes = 16 << 20
)

// transportTuning returns what both SDK drivers change in an HTTP transport.
func transportTuning(caFile string) (func(*http.Transport), error) {
	var authorities *x509.CertPool
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf(`bucket option "ca": %w`, err)
		}
		if authorities, err = x509.SystemCertPool(); err != nil {
			return nil, fmt.Errorf(`bucket option "ca": %w`, err)
		}
		if !authorities.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(pem), "\ufeff"))) {
			return nil, fmt.Errorf(`bucket option "ca": %q holds no PEM certificate`, caFile)
		}
	}
	return func(transport *http.Transport) {
		transport.DialContext = dial
		// HTTP/2 would send every retry down the one connection that has stalled.
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP1(true)
		if transport.TLSClientConfig != nil {
			transport.TLSClientConfig.NextProtos = nil
		}
		// A compressed reply would not be the range of bytes that was asked for.
		transport.DisableCompression = true
		transport.ResponseHeaderTimeout = baseTimeout
		transport.MaxIdleConns = idleConnections
		transport.MaxIdleConnsPerHost = idleConnections
		if authorities != nil {
			transport.TLSClientConfig = &tls.Config{RootCAs: authorities, MinVersion: tls.VersionTLS12}
		}
	}, nil
}

// tuneForListings leaves the wait for a page to the deadline of the attempt, which may be minutes.
func tuneForListings(transport *http.Transport) { transport.ResponseHeaderTimeout = 0 }

// sender sends an HTTP request, in the form that each SDK asks for.
type sender func(*http.Request) (*http.Response, error)

func (s sender) Do(request *http.Request) (*http.Response, error) { return s(request) }

func (s sender) RoundTrip(request *http.Request) (*http.Response, error) { return s(request) }

// keepingReply returns a sender that also leaves the body of its last reply in kept.
func (s sender) keepingReply(kept *[]byte) sender {
	return func(request *http.Request) (*http.Response, error) {
		response, err := s(request)
		if err != nil {
			return nil, err
		}
		*kept, err = io.ReadAll(io.LimitReader(response.Body, maxSettingsBytes))
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
		response.Body = io.NopCloser(bytes.NewReader(*kept))
		return response, nil
	}
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return uploadConn{conn}, nil
}

// uploadConn sends a request's body in large writes. net/http would write 32 KiB at a time, and each write costs a read
// of a hot file and a wake-up of the store.
type uploadConn struct{ net.Conn }

func (c uploadConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

func (c uploadConn) ReadFrom(body io.Reader) (int64, error) {
	buffer := bufpool.Get(uploadWriteBytes)
	defer bufpool.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c}, body, buffer)
}

// checksumHeader is the value of X-Amz-Checksum-Crc32c.
func (b Body) checksumHeader() string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, b.CRC32C))
}

func (b Body) reader() *io.SectionReader { return io.NewSectionReader(b, 0, b.Size) }

// httpDownload describes a reply to a GET. One without a Content-Range is the whole object.
func httpDownload(body io.ReadCloser, header http.Header, contentLength int64) (download, error) {
	contentRange := header.Get("Content-Range")
	expiry := cmp.Or(header.Get("X-Amz-Expiration"), header.Get("X-Goog-Expiration"))
	if contentRange == "" {
		return download{ReadCloser: body, objectSize: contentLength, expiry: expiry}, nil
	}
	var first, last int64
	var total string
	if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/%s", &first, &last, &total); err != nil {
		_ = body.Close()
		return download{}, fmt.Errorf("malformed Content-Range %q", contentRange)
	}
	size, err := strconv.ParseInt(total, 10, 64)
	if err != nil {
		size = -1 // "*"
	}
	return download{ReadCloser: body, offset: first, objectSize: size, expiry: expiry}, nil
}
