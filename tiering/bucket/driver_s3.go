package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// s3Driver serves s3:// through aws-sdk-go-v2.
type s3Driver struct {
	client *s3.Client
	// listings waits longer for a reply than the client's own HTTP client.
	listings *awshttp.BuildableClient
	where    location
}

func openS3(ctx context.Context, where location, adjust ...func(*s3.Options)) (*s3Driver, error) {
	tune, err := transportTuning(where.caFile)
	if err != nil {
		return nil, err
	}
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(where.region), config.WithDefaultRegion("us-east-1"))
	if err != nil {
		return nil, fmt.Errorf("read the AWS configuration: %w", err)
	}
	// The loaded client, if there is one, carries AWS_CA_BUNDLE.
	base, _ := loaded.HTTPClient.(*awshttp.BuildableClient)
	tuned := cmp.Or(base, awshttp.NewBuildableClient()).WithTransportOptions(tune)
	configure := func(options *s3.Options) {
		if where.endpoint != nil {
			options.BaseEndpoint = aws.String(where.endpoint.String())
		}
		options.UsePathStyle = options.BaseEndpoint != nil && where.pathStyle
		options.Credentials = markedCredentials{loaded.Credentials.(*aws.CredentialsCache)}
		options.HTTPClient = tuned
		options.APIOptions = append(options.APIOptions, omitAcceptEncoding, omitOperationName)
		options.Retryer = aws.NopRetryer{}
		options.RetryMaxAttempts = 0
		options.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		options.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		options.ContinueHeaderThresholdBytes = -1 // "Expect: 100-continue" costs a round trip
		options.Logger = logging.Nop{}
	}
	client := s3.NewFromConfig(loaded, append(adjust, configure)...)
	return &s3Driver{client: client, listings: tuned.WithTransportOptions(tuneForListings), where: where}, nil
}

// omitAcceptEncoding drops a header that the SDK would sign. Google and some proxies rewrite it, which breaks the
// signature.
func omitAcceptEncoding(stack *middleware.Stack) error {
	_, err := stack.Finalize.Remove("DisableAcceptEncodingGzip")
	return err
}

// omitOperationName drops the query parameter x-id, which S3 does not need and some stores refuse.
func omitOperationName(stack *middleware.Stack) error {
	return stack.Build.Add(middleware.BuildMiddlewareFunc("OmitOperationName", func(
		ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler,
	) (middleware.BuildOutput, middleware.Metadata, error) {
		address := in.Request.(*smithyhttp.Request).URL
		if query := address.Query(); query.Has("x-id") {
			query.Del("x-id")
			address.RawQuery = query.Encode()
		}
		return next.HandleBuild(ctx, in)
	}), middleware.After)
}

// useContentMD5 gives a request Content-MD5, which every store takes, in place of the SDK's CRC32.
func useContentMD5(stack *middleware.Stack) error {
	if _, err := stack.Initialize.Remove("AWSChecksum:SetupInputContext"); err != nil {
		return err
	}
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

// markedCredentials makes a failure of the credential chain recognisable. It embeds the cache, through whose other
// methods the SDK drops credentials that the store has called expired.
type markedCredentials struct{ *aws.CredentialsCache }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := m.CredentialsCache.Retrieve(ctx)
	if err == nil {
		return found, nil
	}
	cause := errors.Join(ErrDenied, errNoCredentials, err)
	failure := &explained{message: "could not get AWS credentials: " + err.Error(), cause: cause}
	switch sources := m.ProviderSources(); {
	case slices.Equal(sources, []aws.CredentialSource{aws.CredentialSourceIMDS}):
		// The chain ends with the machine's role, so nothing else was configured.
		failure.message = "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
			"or AWS_PROFILE, or give the machine a role (" + err.Error() + ")"
	case slices.Contains(sources, aws.CredentialSourceProcess):
		// The SDK's error quotes what the process printed, secrets included.
		failure.message = "could not get AWS credentials through the profile's credential_process; " +
			"try the profile with 'aws sts get-caller-identity'"
	}
	return found, failure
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
	response := awsmiddleware.GetRawResponse(output.ResultMetadata).(*smithyhttp.Response)
	return httpDownload(output.Body, response.Header, length)
}

func (d *s3Driver) list(ctx context.Context, request listRequest) (listPage, error) {
	input := &s3.ListObjectsV2Input{Bucket: &d.where.bucket, Prefix: &request.prefix}
	if request.startAfter != "" {
		input.StartAfter = &request.startAfter
	}
	if request.token != "" {
		input.ContinuationToken = &request.token
	}
	output, err := d.client.ListObjectsV2(ctx, input, func(options *s3.Options) { options.HTTPClient = d.listings })
	if err != nil {
		return listPage{}, s3Error(err)
	}
	var page listPage
	if aws.ToBool(output.IsTruncated) {
		if page.nextToken = aws.ToString(output.NextContinuationToken); page.nextToken == "" {
			return listPage{}, errors.New("the store cut a listing short, and gave no token to go on")
		}
	}
	for _, entry := range output.Contents {
		object := Object{aws.ToString(entry.Key), aws.ToInt64(entry.Size), aws.ToTime(entry.LastModified)}
		page.objects = append(page.objects, object)
	}
	return page, nil
}

func (d *s3Driver) delete(ctx context.Context, keys []string) ([]string, error) {
	objects := make([]types.ObjectIdentifier, len(keys))
	for i := range keys {
		objects[i].Key = &keys[i]
	}
	input := &s3.DeleteObjectsInput{Bucket: &d.where.bucket, Delete: &types.Delete{Objects: objects, Quiet: new(true)}}
	output, err := d.client.DeleteObjects(ctx, input, s3.WithAPIOptions(useContentMD5))
	if err != nil {
		return keys, s3Error(err)
	}
	var failed failedDeletes
	for _, failure := range output.Errors {
		reply := &refusal{code: aws.ToString(failure.Code), message: aws.ToString(failure.Message)}
		failed.add(aws.ToString(failure.Key), reply)
	}
	return failed.keys, failed.first
}

func (d *s3Driver) lifecycle(ctx context.Context) ([]byte, error) {
	var document []byte
	input := &s3.GetBucketLifecycleConfigurationInput{Bucket: &d.where.bucket}
	_, err := d.client.GetBucketLifecycleConfiguration(ctx, input, func(options *s3.Options) {
		options.HTTPClient = sender(options.HTTPClient.Do).keepingReply(&document)
	})
	return document, s3Error(err)
}

func (d *s3Driver) archiveTiers(ctx context.Context) ([]Rule, error) {
	var rules []Rule
	input := &s3.ListBucketIntelligentTieringConfigurationsInput{Bucket: &d.where.bucket}
	for {
		output, err := d.client.ListBucketIntelligentTieringConfigurations(ctx, input)
		if err != nil {
			return nil, s3Error(err)
		}
		// The tiers that need no restore are not configured, so every configuration archives.
		for _, tiers := range output.IntelligentTieringConfigurationList {
			filter := cmp.Or(tiers.Filter, &types.IntelligentTieringFilter{})
			and := cmp.Or(filter.And, &types.IntelligentTieringAndOperator{})
			if tiers.Status == types.IntelligentTieringStatusEnabled && filter.Tag == nil && len(and.Tags) == 0 {
				prefix := aws.ToString(cmp.Or(and.Prefix, filter.Prefix))
				rules = append(rules, Rule{ID: aws.ToString(tiers.Id), Prefix: prefix, Archives: true})
			}
		}
		if input.ContinuationToken = output.NextContinuationToken; aws.ToString(input.ContinuationToken) == "" {
			return rules, nil
		}
	}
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
