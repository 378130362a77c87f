package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const defaultRegion = "us-east-1"

// s3Driver serves s3:// through aws-sdk-go-v2.
type s3Driver struct {
	client *s3.Client
	where  location
}

func openS3(ctx context.Context, where location) (*s3Driver, error) {
	tune, err := transportTuning(where.caFile)
	if err != nil {
		return nil, err
	}
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(where.region), config.WithDefaultRegion(defaultRegion))
	if err != nil {
		return nil, fmt.Errorf("read the AWS configuration: %w", err)
	}
	client := s3.NewFromConfig(loaded, func(options *s3.Options) {
		if where.endpoint != nil {
			options.BaseEndpoint = aws.String(where.endpoint.String())
		}
		options.UsePathStyle = options.BaseEndpoint != nil && where.pathStyle
		options.Credentials = markedCredentials{loaded.Credentials}
		// The loaded client, if there is one, carries AWS_CA_BUNDLE.
		base, _ := loaded.HTTPClient.(*awshttp.BuildableClient)
		options.HTTPClient = cmp.Or(base, awshttp.NewBuildableClient()).WithTransportOptions(tune)
		options.Retryer = aws.NopRetryer{}
		options.RetryMaxAttempts = 0
		options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		options.ContinueHeaderThresholdBytes = -1 // "Expect: 100-continue" costs a round trip
		options.Logger = logging.Nop{}
	})
	return &s3Driver{client: client, where: where}, nil
}

// markedCredentials makes a failure of the credential chain recognisable.
type markedCredentials struct{ chain aws.CredentialsProvider }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := m.chain.Retrieve(ctx)
	if err != nil {
		return found, fmt.Errorf("%w: %w: %w", ErrDenied, errNoCredentials, err)
	}
	return found, nil
}

func (d *s3Driver) put(ctx context.Context, key string, body Body) error {
	input := &s3.PutObjectInput{
		Bucket:        &d.where.bucket,
		Key:           &key,
		Body:          body.reader(),
		ContentLength: &body.Size,
		StorageClass:  types.StorageClass(d.where.storageClass),
	}
	if d.where.checksum {
		input.ChecksumCRC32C = aws.String(body.checksumHeader())
	}
	if d.where.kmsKey != "" {
		input.ServerSideEncryption = types.ServerSideEncryptionAwsKms
		input.SSEKMSKeyId = &d.where.kmsKey
	}
	// Without the swap, a body sent over plain HTTP is hashed with SHA-256 first.
	_, err := d.client.PutObject(ctx, input, s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	return s3Error(err)
}

func (d *s3Driver) get(ctx context.Context, key string, part span) (download, error) {
	input := &s3.GetObjectInput{Bucket: &d.where.bucket, Key: &key}
	if !part.whole() {
		input.Range = aws.String(fmt.Sprintf("bytes=%d-%d", part.offset, part.last()))
	}
	output, err := d.client.GetObject(ctx, input)
	if err != nil {
		return download{}, s3Error(err)
	}
	length := int64(-1)
	if output.ContentLength != nil {
		length = *output.ContentLength
	}
	return httpDownload(output.Body, aws.ToString(output.ContentRange), length)
}

func (d *s3Driver) list(ctx context.Context, prefix, startAfter string) ([]Object, bool, error) {
	input := &s3.ListObjectsV2Input{Bucket: &d.where.bucket, Prefix: &prefix}
	if startAfter != "" {
		input.StartAfter = &startAfter
	}
	var page []Object
	pages := s3.NewListObjectsV2Paginator(d.client, input)
	// S3 may answer with no keys and a token to go on.
	for len(page) == 0 && pages.HasMorePages() {
		output, err := pages.NextPage(ctx)
		if err != nil {
			return nil, false, s3Error(err)
		}
		// The paginator would take this for the end.
		if aws.ToBool(output.IsTruncated) && !pages.HasMorePages() {
			return nil, false, errors.New("the store cut a listing short, and gave no token to go on")
		}
		for _, entry := range output.Contents {
			page = append(page, Object{Key: aws.ToString(entry.Key), Size: aws.ToInt64(entry.Size), Modified: aws.ToTime(entry.LastModified)})
		}
	}
	return page, pages.HasMorePages(), nil
}

func (d *s3Driver) delete(ctx context.Context, keys []string) error {
	objects := make([]types.ObjectIdentifier, len(keys))
	for i := range keys {
		objects[i].Key = &keys[i]
	}
	input := &s3.DeleteObjectsInput{Bucket: &d.where.bucket, Delete: &types.Delete{Objects: objects, Quiet: aws.Bool(true)}}
	// Some stores insist on Content-MD5 here, which the SDK does not send by itself.
	output, err := d.client.DeleteObjects(ctx, input, s3.WithAPIOptions(smithyhttp.AddContentChecksumMiddleware))
	if err != nil {
		return s3Error(err)
	}
	for _, failure := range output.Errors {
		reply := &refusal{code: aws.ToString(failure.Code), message: aws.ToString(failure.Message)}
		if !errors.Is(reply, ErrNotFound) {
			return fmt.Errorf("%q: %w", aws.ToString(failure.Key), reply)
		}
	}
	return nil
}

func (d *s3Driver) rules(ctx context.Context) ([]Rule, error) {
	output, err := d.client.GetBucketLifecycleConfiguration(ctx, &s3.GetBucketLifecycleConfigurationInput{Bucket: &d.where.bucket})
	if err != nil {
		return nil, s3Error(err)
	}
	var rules []Rule
	for _, r := range output.Rules {
		filter := cmp.Or(r.Filter, &types.LifecycleRuleFilter{})
		and := cmp.Or(filter.And, &types.LifecycleRuleAndOperator{})
		if r.Status != types.ExpirationStatusEnabled || filter.Tag != nil || len(and.Tags) > 0 {
			continue
		}
		rule := Rule{
			ID:       aws.ToString(r.ID),
			Prefix:   aws.ToString(cmp.Or(and.Prefix, filter.Prefix, r.Prefix)), //nolint:staticcheck // Old rules still have the last.
			Expires:  r.Expiration != nil && (aws.ToInt32(r.Expiration.Days) > 0 || r.Expiration.Date != nil),
			Archives: slices.ContainsFunc(r.Transitions, func(t types.Transition) bool { return archival(string(t.StorageClass)) }),
		}
		// Each key has one version, so a rule that spares the newest ones removes nothing.
		if old := r.NoncurrentVersionExpiration; old != nil && aws.ToInt32(old.NewerNoncurrentVersions) == 0 {
			rule.OldVersionDays = int(aws.ToInt32(old.NoncurrentDays))
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func (d *s3Driver) versioned(ctx context.Context) (bool, error) {
	output, err := d.client.GetBucketVersioning(ctx, &s3.GetBucketVersioningInput{Bucket: &d.where.bucket})
	if err != nil {
		return false, s3Error(err)
	}
	return output.Status == types.BucketVersioningStatusEnabled, nil
}

func s3Error(err error) error {
	response, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || errors.Is(err, errNoCredentials) || response.HTTPStatusCode() < http.StatusMultipleChoices {
		return err
	}
	reply := &refusal{status: response.HTTPStatusCode(), region: response.Response.Header.Get("X-Amz-Bucket-Region")}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		reply.code, reply.message = api.ErrorCode(), api.ErrorMessage()
	}
	return reply
}
