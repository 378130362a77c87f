package bucket

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const minioCredentialsAdvice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
	"or MINIO_ROOT_USER and MINIO_ROOT_PASSWORD"

// minioDriver serves minio:// through minio-go's Core, whose calls are single requests, sent at once.
type minioDriver struct {
	core       *minio.Core
	options    minio.Options   // those that core was made with
	listings   *http.Transport // waits longer for a reply than the one in options
	where      location
	encryption encrypt.ServerSide // nil for the bucket's default
}

func openMinIO(where location) (*minioDriver, error) {
	if err := s3utils.CheckValidBucketName(where.bucket); err != nil {
		return nil, fmt.Errorf("bucket name %q: %w", where.bucket, err)
	}
	// The chain falls back to anonymous requests, which would only be refused later and less clearly.
	chain := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.EnvMinio{}})
	if found, err := chain.GetWithContext(nil); err != nil || found.SignerType.IsAnonymous() {
		return nil, fmt.Errorf("%w: %w for the bucket; %s", ErrDenied, errNoCredentials, minioCredentialsAdvice)
	}
	secure := where.endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	tune, err := transportTuning(where.caFile)
	if err != nil {
		return nil, err
	}
	tune(transport)
	d := &minioDriver{where: where, listings: transport.Clone(), options: minio.Options{
		Creds:      chain,
		Secure:     secure,
		Transport:  transport,
		Region:     where.region,
		MaxRetries: 1, // counts attempts
	}}
	tuneForListings(d.listings)
	d.core, err = minio.NewCore(where.endpoint.Host, &d.options)
	if err == nil && where.kmsKey != "" {
		d.encryption, err = encrypt.NewSSEKMS(where.kmsKey, nil)
	}
	return d, err
}

// minioDeletesSingly reports whether minio-go deletes a batch one key after another, as it does at Google.
func minioDeletesSingly(where location) bool { return s3utils.IsGoogleEndpoint(*where.endpoint) }

// through returns a client for one call, whose requests go through send.
func (d *minioDriver) through(ctx context.Context, send sender) (*minio.Core, error) {
	// The long-lived client asks the store for the region at most once.
	region, err := d.core.GetBucketLocation(ctx, d.where.bucket)
	if err != nil {
		return nil, minioError(err)
	}
	options := d.options
	options.Region, options.Transport = region, send
	return minio.NewCore(d.where.endpoint.Host, &options)
}

func (d *minioDriver) put(ctx context.Context, key string, body Body) error {
	options := minio.PutObjectOptions{
		DisableContentSha256: true,
		ServerSideEncryption: d.encryption,
		StorageClass:         d.where.storageClass,
	}
	if d.where.checksum {
		// The SDK's own Checksum option would read the body through a hash again.
		options.UserMetadata = map[string]string{"X-Amz-Checksum-Crc32c": body.checksumHeader()}
	}
	_, err := d.core.PutObject(ctx, d.where.bucket, key, body.reader(), body.Size, "", "", options)
	return minioError(err)
}

func (d *minioDriver) get(ctx context.Context, key string, part span) (download, error) {
	var options minio.GetObjectOptions
	if !part.whole() {
		if err := options.SetRange(part.offset, part.last()); err != nil {
			return download{}, err
		}
	}
	body, info, header, err := d.core.GetObject(ctx, d.where.bucket, key, options)
	if err != nil {
		return download{}, minioError(err)
	}
	return httpDownload(body, header, info.Size)
}

func (d *minioDriver) list(ctx context.Context, request listRequest) (listPage, error) {
	// The only call of minio-go that takes a token takes no context, so the context joins each request here.
	core, err := d.through(ctx, func(r *http.Request) (*http.Response, error) {
		return d.listings.RoundTrip(r.WithContext(ctx))
	})
	if err != nil {
		return listPage{}, err
	}
	result, err := core.ListObjectsV2(d.where.bucket, request.prefix, request.startAfter, request.token, "", pageKeys)
	if err != nil {
		return listPage{}, minioError(err)
	}
	var page listPage
	for _, info := range result.Contents {
		page.objects = append(page.objects, Object{Key: info.Key, Size: info.Size, Modified: info.LastModified})
	}
	if result.IsTruncated {
		page.nextToken = result.NextContinuationToken
	}
	return page, nil
}

func (d *minioDriver) delete(ctx context.Context, keys []string) ([]string, error) {
	objects := func(yield func(minio.ObjectInfo) bool) {
		for _, key := range keys {
			if !yield(minio.ObjectInfo{Key: key}) {
				return
			}
		}
	}
	results, err := d.core.RemoveObjectsWithIter(ctx, d.where.bucket, objects, minio.RemoveObjectsOptions{})
	if err != nil {
		return keys, minioError(err)
	}
	var failed failedDeletes
	for result := range results {
		if result.Err != nil && result.ObjectName == "" {
			return keys, minioError(result.Err)
		}
		failed.add(result.ObjectName, minioError(result.Err))
	}
	// The results end without an error when their context does.
	if err := ctx.Err(); err != nil {
		return keys, err
	}
	return failed.keys, failed.first
}

func (d *minioDriver) lifecycle(ctx context.Context) ([]byte, error) {
	var document []byte
	core, err := d.through(ctx, sender(d.options.Transport.RoundTrip).keepingReply(&document))
	if err != nil {
		return nil, err
	}
	_, err = core.GetBucketLifecycle(ctx, d.where.bucket)
	if _, otherDocument := errors.AsType[xml.UnmarshalError](err); otherDocument {
		return document, nil
	}
	return document, minioError(err)
}

// archiveTiers always fails, because minio-go has no call for it.
func (d *minioDriver) archiveTiers(context.Context) ([]Rule, error) {
	return nil, fmt.Errorf("%w through minio://, only through s3://", ErrUnsupported)
}

func (d *minioDriver) versioned(ctx context.Context) (bool, error) {
	config, err := d.core.GetBucketVersioning(ctx, d.where.bucket)
	return config.Enabled(), minioError(err)
}

func minioError(err error) error {
	reply, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	if reply.StatusCode == http.StatusNotFound && reply.XMLName.Local == "" {
		// The SDK guesses NoSuchKey or NoSuchBucket for any server's 404 page.
		return &refusal{status: reply.StatusCode, code: "NotFound", message: "the reply is not an S3 error"}
	}
	return &refusal{status: reply.StatusCode, code: reply.Code, message: reply.Message, region: reply.Region}
}
