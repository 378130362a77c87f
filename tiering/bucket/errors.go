package bucket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
)

var (
	errNoCredentials = errors.New("no credentials")
	errChecksum      = errors.New("the body does not match its checksum")
	errTooLarge      = fmt.Errorf("the object is larger than %d MiB", MaxGetBytes>>20)
)

// failedDeletes gathers the keys of a batch that a store did not delete, and the first reason.
type failedDeletes struct {
	keys  []string
	first error
}

func (f *failedDeletes) add(key string, err error) {
	if err == nil || errors.Is(err, ErrNotFound) {
		return
	}
	f.keys = append(f.keys, key)
	if f.first == nil {
		f.first = fmt.Errorf("%q: %w", key, err)
	}
}

// refusal is a store's error reply, the same from either SDK.
type refusal struct {
	status  int // zero for one key of a batch delete
	code    string
	message string
	region  string // where the bucket is, if the store said so
}

func (r *refusal) Error() string {
	if r.status == 0 {
		return fmt.Sprintf("%s %q", r.code, r.message)
	}
	return fmt.Sprintf("HTTP %d %s %q", r.status, r.code, r.message)
}

// Unwrap returns the sentinel that the reply stands for, if any. Only NoSuchKey means ErrNotFound: a bare 404 may come
// from a server that is not the store.
func (r *refusal) Unwrap() error {
	switch {
	case r.code == "NoSuchBucket":
		return ErrNoBucket
	case r.code == "NoSuchKey":
		return ErrNotFound
	case r.status == http.StatusRequestedRangeNotSatisfiable:
		return ErrShort
	case r.status == http.StatusForbidden, r.status == http.StatusUnauthorized,
		slices.Contains([]string{"AccessDenied", "ExpiredToken", "InvalidToken"}, r.code):
		return ErrDenied
	}
	return nil
}

func (r *refusal) wrongRegion() bool {
	return r.code == "PermanentRedirect" || r.code == "AuthorizationHeaderMalformed" ||
		r.code == "InvalidRegion" || r.code == "IllegalLocationConstraintException"
}

// rejectsChecksum reports whether the store objects to the checksum's header, and not to its value.
func (r *refusal) rejectsChecksum() bool {
	return (r.status == http.StatusBadRequest || r.status == http.StatusNotImplemented) &&
		strings.Contains(strings.ToLower(r.message), "x-amz-checksum") &&
		r.code != "BadDigest" && r.code != "XAmzContentChecksumMismatch"
}

// transient reports whether another attempt might succeed at once.
func transient(err error) bool {
	reply, refused := errors.AsType[*refusal](err)
	if refused && reply.code == "ExpiredToken" {
		return true // The next attempt gets new credentials, where they come from a role.
	}
	final := []error{
		ErrNotFound, ErrShort, ErrNoBucket, ErrDenied, ErrUnsupported, errChecksum, errTooLarge, http.ErrSchemeMismatch,
	}
	if slices.ContainsFunc(final, func(kind error) bool { return errors.Is(err, kind) }) {
		return false
	}
	if refused {
		return reply.status >= http.StatusInternalServerError && reply.status != http.StatusNotImplemented ||
			reply.status == http.StatusTooManyRequests ||
			slices.Contains([]string{"RequestTimeout", "SlowDown", "InternalError", "IncompleteBody"}, reply.code)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted
}

// Unavailable reports whether an error is that of a store that is down or out of reach, and not an answer from one.
func Unavailable(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	_, unanswered := errors.AsType[net.Error](err)
	return (refused || unanswered) && transient(err)
}

// Explain turns the error of Open, or of a first call on the bucket at url, into one message that names the cause and
// says what to do. It quotes no credentials.
func Explain(url string, err error) error {
	if err == nil {
		return nil
	}
	where, malformed := parseLocation(url)
	if malformed != nil {
		return malformed
	}
	advice := where.advise(err)
	if advice == "" {
		return fmt.Errorf("bucket %s: %w", where.name, err)
	}
	return &explained{message: "bucket " + where.name + ": " + advice, cause: err}
}

// explained is an error whose message leaves out its cause, which may quote a secret. errors.Is still finds the cause.
type explained struct {
	message string
	cause   error
}

func (e *explained) Error() string { return e.message }

func (e *explained) Unwrap() error { return e.cause }

func (l location) advise(err error) string {
	if l.scheme == schemeFile {
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			return fmt.Sprintf("%v; name a folder that this user may write to", failure)
		}
		return ""
	}
	if errors.Is(err, errNoCredentials) {
		if failure, ok := errors.AsType[*explained](err); ok {
			return failure.message
		}
		return "no credentials; " + minioCredentialsAdvice
	}
	if advice := l.adviseOnTLS(err); advice != "" {
		return advice
	}
	if reply, ok := errors.AsType[*refusal](err); ok {
		return l.adviseOnRefusal(reply)
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Sprintf("cannot reach %s (%v); check the address and that the store is running",
			l.server(), failure.Err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return l.server() + " did not answer in time; check the address and any firewall on the way"
	}
	return ""
}

func (l location) adviseOnTLS(err error) string {
	plain, secure := "start the endpoint with http://", "start the endpoint with https://"
	if l.scheme == schemeMinIO {
		plain, secure = "add tls=false to the URL's options", "remove tls=false from the URL"
	}
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Sprintf("the certificate of %s is not trusted (%v); "+
			"name its authority's PEM file with the option ca=FILE", l.server(), failure.Err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return l.server() + " does not speak TLS; " + plain
	}
	// A TLS server answers plain HTTP with a 400 that is not an S3 error. Only minio-go keeps its text.
	reply, ok := errors.AsType[*refusal](err)
	if ok && reply.status == http.StatusBadRequest && l.endpoint != nil && l.endpoint.Scheme == "http" &&
		(reply.code == "" || strings.Contains(reply.message, "HTTPS")) {
		return l.server() + " refuses plain HTTP, so it probably speaks only TLS; " + secure
	}
	return ""
}

func (l location) adviseOnRefusal(reply *refusal) string {
	switch {
	case errors.Is(reply, ErrNoBucket):
		return fmt.Sprintf("%s has no bucket named %q; create it, or correct the URL", l.server(), l.bucket)
	case reply.wrongRegion() && reply.region != "":
		return fmt.Sprintf("the bucket is in another region; set the option region=%s", reply.region)
	case reply.wrongRegion():
		return fmt.Sprintf("the bucket is in another region (%q); name it with the option region=REGION", reply.message)
	case reply.code == "RequestTimeTooSkewed":
		return "this machine's clock is too far from the store's; set the clock"
	case l.checksum && reply.rejectsChecksum():
		return fmt.Sprintf("%s does not take the checksum of an upload (%q); set the option checksum=false",
			l.server(), reply.message)
	case reply.code == "AccessDenied" && l.zone != "":
		return fmt.Sprintf("access is denied (%q); allow these credentials s3express:CreateSession on it, "+
			"for reading and writing", reply.message)
	case reply.code == "AccessDenied":
		return fmt.Sprintf("access is denied (%q); allow these credentials "+
			"s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject on it", reply.message)
	case errors.Is(reply, ErrDenied):
		variables := "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
		if l.scheme == schemeMinIO {
			variables += ", or MINIO_ROOT_USER and MINIO_ROOT_PASSWORD"
		}
		return fmt.Sprintf("%s refused the credentials (%s); check %s", l.server(), reply.code, variables)
	}
	return ""
}

func (l location) server() string {
	if l.endpoint == nil {
		return "S3"
	}
	return l.endpoint.Host
}
