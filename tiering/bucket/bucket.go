// Package bucket is the object store behind one small interface, with drivers for s3://, minio:// and file:// URLs.
// Start with Bucket and Open. store.go has what all drivers share.
//
// Every attempt has a deadline that grows with its size, and a failed call is tried again only a few times, quickly: a
// caller that must outlast an outage loops itself. A call that returns an error may still have taken effect.
package bucket

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"time"

	"github.com/varvelog/varve/base/metrics"
)

// MaxGetBytes is the size of the largest object that Get returns: enough for any catalog.
const MaxGetBytes = 1 << 30

// Errors that callers tell apart with errors.Is.
var (
	ErrNotFound = errors.New("object not found")
	ErrShort    = errors.New("object ends before the requested range")
	ErrNoBucket = errors.New("bucket does not exist")
	ErrDenied   = errors.New("access denied")
	// ErrUnsupported means that the store lacks the call for one of the bucket's settings.
	ErrUnsupported = errors.New("the store does not tell")
)

// Bucket stores immutable objects. Keys are slash-separated paths relative to the URL's prefix, with no empty, "." or
// ".." element. Reads and listings see every Put that has returned. It is safe for concurrent use.
type Bucket interface {
	// Put stores an object whole or not at all. The object is durable when Put returns nil, and body is never read
	// after Put returns.
	Put(ctx context.Context, key string, body Body) error

	// ReadAt fills into from offset with one ranged GET, which is resumed if its connection breaks. It returns ErrShort
	// if the object ends before into is full.
	ReadAt(ctx context.Context, key string, into []byte, offset int64) error

	// ReadPieces is ReadAt into several slices, which it fills one after another.
	ReadPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error

	// Get returns a whole object of at most MaxGetBytes.
	Get(ctx context.Context, key string) ([]byte, error)

	// List yields, in byte order, the objects whose keys start with prefix and sort after startAfter. An error is the
	// last thing that it yields.
	List(ctx context.Context, prefix, startAfter string) iter.Seq2[Object, error]

	// Delete removes any number of objects. A missing key counts as deleted.
	Delete(ctx context.Context, keys []string) error

	// Metered returns the same bucket with its requests counted. Every retry and every page of a listing counts, since
	// each is billed.
	Metered(counters *metrics.Bucket) Bucket
}

// Body is the content of an upload. The store refuses it unless its first Size bytes have the Castagnoli checksum
// CRC32C.
type Body struct {
	io.ReaderAt
	Size   int64
	CRC32C uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// BytesBody returns a Body that reads data without copying it.
func BytesBody(data []byte) Body {
	return Body{ReaderAt: bytes.NewReader(data), Size: int64(len(data)), CRC32C: crc32.Checksum(data, castagnoli)}
}

// Object is one entry of a listing.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
}

// Open returns the bucket that url names. It checks the URL and sends no request.
func Open(ctx context.Context, url string) (Bucket, error) {
	if where, err := parseLocation(url); err == nil && where.zone != "" {
		return nil, fmt.Errorf("%q is a directory bucket, which lives in one zone and does not list keys in order: "+
			"give --bucket a general purpose bucket, and this one to --journal-bucket", where.bucket)
	}
	return OpenJournal(ctx, url)
}

// OpenJournal is Open for a journal bucket, which may also be a directory bucket of S3 Express.
func OpenJournal(ctx context.Context, url string) (Bucket, error) {
	where, err := parseLocation(url)
	if err != nil {
		return nil, err
	}
	opened := &store{prefix: where.prefix, storageClass: where.storageClass, timeout: baseTimeout}
	switch {
	case where.zone != "":
		if err := where.checkDirectory(); err != nil {
			return nil, err
		}
		opened.driver, err = openDirectory(ctx, where)
		opened.unordered = true
	case where.scheme == schemeS3:
		opened.driver, err = openS3(ctx, where)
	case where.scheme == schemeMinIO:
		opened.driver, err = openMinIO(where)
		opened.deletesSingly = minioDeletesSingly(where)
	default:
		opened.driver = &fileDriver{root: where.folder}
	}
	if err != nil {
		return nil, err
	}
	return opened, nil
}
