package bucket

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// SetTimeout shortens the deadline of each attempt, so that a test of stalls is quick.
func SetTimeout(b Bucket, timeout time.Duration) { b.(*store).timeout = timeout }

// DeletesSingly reports whether each key of a batch has a request of its own.
func DeletesSingly(b Bucket) bool { return b.(*store).deletesSingly }

// DeleteSingly makes a bucket on a test's server delete as one at Google does.
func DeleteSingly(b Bucket) { b.(*store).deletesSingly = true }

// SendAllTo makes a directory bucket send every request in plain HTTP to a test's server, whatever host it is for. The
// server thus sees the host names that Amazon would.
func SendAllTo(b Bucket, address string) {
	d := b.(*store).driver.(*directoryDriver)
	toServer := func(ctx context.Context, network, _ string) (net.Conn, error) { return dial(ctx, network, address) }
	d.listings = d.listings.WithTransportOptions(func(transport *http.Transport) {
		transport.Proxy, transport.DialContext, transport.DialTLSContext = nil, toServer, toServer
	})
	d.client = s3.New(d.client.Options(), func(options *s3.Options) { options.HTTPClient = d.listings })
}
