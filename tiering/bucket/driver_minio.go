package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const minioCredentialsAdvice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or MINIO_ROOT_USER and MINIO_ROOT_PASSWORD"

// minioDriver serves minio:// through minio-go's Core, whose calls are single
// requests, sent at once.
type minioDriver struct {
	core       *minio.Core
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
	d := &minioDriver{where: where}
	d.core, err = minio.NewCore(where.endpoint.Host, &minio.Options{
		Creds:      chain,
		Secure:     secure,
		Transport:  transport,
		Region:     where.region,
		MaxRetries: 1, // counts attempts
	})
	if err == nil && where.kmsKey != "" {
		d.encryption, err = encrypt.NewSSEKMS(where.kmsKey, nil)
	}
	return d, err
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
	return httpDownload(body, header.Get("Content-Range"), info.Size)
}

func (d *minioDriver) list(ctx context.Context, prefix, startAfter string) ([]Object, bool, error) {
	var page []Object
	options := minio.ListObjectsOptions{Prefix: prefix, StartAfter: startAfter, Recursive: true, FetchOwner: new(false)}
	for info := range d.core.ListObjectsIter(ctx, d.where.bucket, options) {
		if info.Err != nil {
			return nil, false, minioError(info.Err)
		}
		page = append(page, Object{Key: info.Key, Size: info.Size, Modified: info.LastModified})
		if len(page) == pageKeys {
			return page, true, nil
		}
	}
	// The iterator ends without an error when its context does.
	return page, false, ctx.Err()
}

func (d *minioDriver) delete(ctx context.Context, keys []string) error {
	objects := func(yield func(minio.ObjectInfo) bool) {
		for _, key := range keys {
			if !yield(minio.ObjectInfo{Key: key}) {
				return
			}
		}
	}
	results, err := d.core.RemoveObjectsWithIter(ctx, d.where.bucket, objects, minio.RemoveObjectsOptions{})
	if err != nil {
		return minioError(err)
	}
	for result := range results {
		if err := minioError(result.Err); err != nil && !errors.Is(err, ErrNotFound) {
			return fmt.Errorf("%q: %w", result.ObjectName, err)
		}
	}
	return ctx.Err()
}

func (d *minioDriver) rules(ctx context.Context) ([]Rule, error) {
	config, err := d.core.GetBucketLifecycle(ctx, d.where.bucket)
	if err != nil {
		return nil, minioError(err)
	}
	var rules []Rule
	for _, r := range config.Rules {
		filter := r.RuleFilter
		if r.Status != "Enabled" || !filter.Tag.IsEmpty() || len(filter.And.Tags) > 0 {
			continue
		}
		rule := Rule{
			ID:       r.ID,
			Prefix:   cmp.Or(filter.And.Prefix, filter.Prefix, r.Prefix),
			Expires:  !r.Expiration.IsDaysNull() || !r.Expiration.IsDateNull() || r.AllVersionsExpiration.Days > 0,
			Archives: archival(r.Transition.StorageClass),
		}
		// Each key has one version, so a rule that spares the newest ones removes nothing.
		if old := r.NoncurrentVersionExpiration; old.NewerNoncurrentVersions == 0 {
			rule.OldVersionDays = int(old.NoncurrentDays)
		}
		rules = append(rules, rule)
	}
	return rules, nil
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
