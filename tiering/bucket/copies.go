package bucket

import (
	"context"
	"errors"
)

// ErrCopiesOutOfReach means that the main bucket works but has no good copy of an object, and that another place which
// may have one has failed.
var ErrCopiesOutOfReach = errors.New("no copy of the object can be reached")

// Read reads from one copy of an object, and may also check what it has read.
type Read func(ctx context.Context, from Bucket) error

// Copies is a Bucket that keeps some objects in more than one place.
type Copies interface {
	// ReadAnyCopy calls read, which moves about size bytes, on one place after another until it succeeds.
	ReadAnyCopy(ctx context.Context, key string, size int64, read Read) error
}

// ReadAnyCopy calls read on b or, if b has several copies of the object, on each until it succeeds. If read checks the
// bytes, a damaged copy therefore does not hide a good one.
func ReadAnyCopy(ctx context.Context, b Bucket, key string, size int64, read Read) error {
	if copies, ok := b.(Copies); ok {
		return copies.ReadAnyCopy(ctx, key, size, read)
	}
	return read(ctx, b)
}
