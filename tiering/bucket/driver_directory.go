package bucket

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const (
	// A session lasts five minutes. It is replaced this long before its end, so that no request outlives it.
	sessionMargin = time.Minute

	// controlTimeout is short, since a private network often has a route to the zonal endpoints only.
	controlTimeout = 2 * time.Second
)

// directoryDriver serves the directory buckets of S3 Express. The SDK finds the zonal endpoint from the bucket's name,
// and signs each request with the keys of a session. The store makes up for what their listings lack.
type directoryDriver struct {
	*s3Driver
	// session takes the place of the SDK's own cache. That one renews a session under the context of whichever request
	// came by, so that a cancelled hedge fails other requests, and it hides why a session was refused.
	session *aws.CredentialsCache
}

func openDirectory(ctx context.Context, where location) (*directoryDriver, error) {
	d := new(directoryDriver)
	d.session = aws.NewCredentialsCache(aws.CredentialsProviderFunc(d.createSession),
		func(options *aws.CredentialsCacheOptions) { options.ExpiryWindow = sessionMargin })
	var err error
	d.s3Driver, err = openS3(ctx, where, func(options *s3.Options) {
		options.ExpressCredentials = sessionKeys{d.session}
		options.DisableS3ExpressSessionAuth = new(false)
	})
	return d, err
}

// sessionKeys gives the SDK the keys of the one bucket's session.
type sessionKeys struct{ session *aws.CredentialsCache }

func (k sessionKeys) Retrieve(ctx context.Context, _ string) (aws.Credentials, error) {
	return k.session.Retrieve(ctx)
}

// createSession has a deadline of its own, since the cache lets it outlive the request that it was called for.
func (d *directoryDriver) createSession(ctx context.Context) (aws.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, baseTimeout)
	defer cancel()
	output, err := d.client.CreateSession(ctx, &s3.CreateSessionInput{Bucket: &d.where.bucket})
	if err != nil {
		return aws.Credentials{}, s3Error(err)
	}
	keys := output.Credentials
	if keys == nil || keys.Expiration == nil {
		return aws.Credentials{}, errors.New("the store answered CreateSession without a session")
	}
	return aws.Credentials{
		AccessKeyID: aws.ToString(keys.AccessKeyId), SecretAccessKey: aws.ToString(keys.SecretAccessKey),
		SessionToken: aws.ToString(keys.SessionToken), CanExpire: true, Expires: *keys.Expiration,
	}, nil
}

// inSession makes a request once there is a session. If the store refuses the session's keys, the next request gets
// new ones.
func (d *directoryDriver) inSession(ctx context.Context, request func() error) error {
	if _, err := d.session.Retrieve(ctx); err != nil {
		return err
	}
	err := request()
	if errors.Is(err, ErrDenied) {
		d.session.Invalidate()
	}
	return err
}

func (d *directoryDriver) put(ctx context.Context, key string, body Body) error {
	return d.inSession(ctx, func() error { return d.s3Driver.put(ctx, key, body) })
}

func (d *directoryDriver) get(ctx context.Context, key string, part span) (got download, err error) {
	err = d.inSession(ctx, func() error {
		got, err = d.s3Driver.get(ctx, key, part)
		return err
	})
	// A directory bucket gives every object the expiry "NotImplemented".
	got.expiry = ""
	return got, err
}

func (d *directoryDriver) list(ctx context.Context, request listRequest) (page listPage, err error) {
	err = d.inSession(ctx, func() error {
		page, err = d.s3Driver.list(ctx, request)
		return err
	})
	return page, err
}

func (d *directoryDriver) delete(ctx context.Context, keys []string) ([]string, error) {
	err := d.inSession(ctx, func() (err error) {
		keys, err = d.s3Driver.delete(ctx, keys)
		return err
	})
	return keys, err
}

// lifecycle asks the region's control endpoint, with the broker's own credentials.
func (d *directoryDriver) lifecycle(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	document, err := d.s3Driver.lifecycle(ctx)
	if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
		return nil, fmt.Errorf("%w, since its control endpoint cannot be reached: %w", ErrUnsupported, err)
	}
	return document, err
}

// versioned asks nothing, since a directory bucket has neither versions nor the call.
func (d *directoryDriver) versioned(context.Context) (bool, error) { return false, nil }
