package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/wake"
)

const (
	maxAttempts  = 3
	firstBackoff = 100 * time.Millisecond

	// An attempt may take baseTimeout, and a second more for each slowestBytesPerSecond.
	baseTimeout           = 10 * time.Second
	slowestBytesPerSecond = 1 << 20

	// pageKeys is the most keys that S3 lists or deletes in one request.
	pageKeys = 1000

	// A page that lies behind many delete markers can take minutes. So each attempt at a page that runs out of time is
	// followed by one that may take this many times as long.
	listTimeoutGrowth = 6

	// singleDeleteWidth is how many requests are in flight where each deletes one key.
	singleDeleteWidth = 16
)

// driver makes single attempts on full keys. Deadlines, retries, paging and the checks of a reply belong to store, so
// that every driver has the same ones.
type driver interface {
	put(ctx context.Context, key string, body Body) error
	// get reads part of an object, or all of it if part is zero.
	get(ctx context.Context, key string, part span) (download, error)
	// list asks for one page of objects. They are in key order, except in a directory bucket.
	list(ctx context.Context, request listRequest) (listPage, error)
	// delete removes up to pageKeys objects. With an error, it returns the keys that may remain.
	delete(ctx context.Context, keys []string) (left []string, err error)
}

// listRequest names the first page of a listing by startAfter, and each later one by token.
type listRequest struct{ prefix, startAfter, token string }

// listPage may be empty though more follow: a store answers after skipping a number of delete markers.
type listPage struct {
	objects   []Object
	nextToken string // empty on the last page
}

// span is a range of an object's bytes.
type span struct{ offset, length int64 }

func (s span) whole() bool { return s.length == 0 }

func (s span) last() int64 { return s.offset + s.length - 1 }

// download is what a store chose to send, which may not be what was asked for.
type download struct {
	io.ReadCloser
	offset     int64 // of the first byte
	objectSize int64 // negative if the store did not say
	// expiry is the store's announcement of when a lifecycle rule will delete the object, if any.
	expiry string
}

// store implements Bucket on top of a driver.
type store struct {
	driver  driver
	prefix  string // empty, or ends with a slash
	timeout time.Duration
	// storageClass is the one that objects are put in, or empty for the store's default.
	storageClass string
	// deletesSingly says that the driver sends a request for each key of a batch.
	deletesSingly bool
	// unordered says that the store is a directory bucket, which lists only whole folders, in no order.
	unordered bool
	// counters is nil unless the store came from Metered.
	counters *metrics.Bucket
}

func (s *store) Put(ctx context.Context, key string, body Body) error {
	if err := checkKey(key); err != nil {
		return err
	}
	reader := &revocableReader{source: body.ReaderAt}
	defer reader.revoke()
	body.ReaderAt = reader
	err := s.retry(ctx, metrics.Put, body.Size, func(ctx context.Context) error {
		return s.driver.put(ctx, s.prefix+key, body)
	})
	if err != nil {
		return fmt.Errorf("put %q: %w", key, err)
	}
	s.countBytes(metrics.Put, body.Size)
	return nil
}

func (s *store) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	return s.ReadPieces(ctx, key, [][]byte{into}, offset)
}

func (s *store) ReadPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error {
	if err := checkKey(key); err != nil {
		return err
	}
	if offset < 0 {
		return fmt.Errorf("read %q: negative offset %d", key, offset)
	}
	var size int64
	for _, piece := range pieces {
		size += int64(len(piece))
	}
	if size == 0 {
		return nil
	}
	unfilled, want := slices.Clone(pieces), span{offset: offset, length: size}
	err := s.retry(ctx, metrics.Get, size, func(ctx context.Context) error {
		body, err := s.open(ctx, key, want)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		for i, piece := range unfilled {
			n, err := io.ReadFull(body, piece)
			unfilled[i] = piece[n:]
			want = span{offset: want.offset + int64(n), length: want.length - int64(n)}
			s.countBytes(metrics.Get, int64(n))
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("read %d bytes at %d of %q: %w", size, offset, key, err)
	}
	return nil
}

// open returns an object from the start of want on.
func (s *store) open(ctx context.Context, key string, want span) (io.ReadCloser, error) {
	got, err := s.driver.get(ctx, s.prefix+key, want)
	switch {
	case err != nil:
		return nil, err
	case got.objectSize >= 0 && want.last() >= got.objectSize:
		err = ErrShort
	case got.offset > want.offset:
		err = fmt.Errorf("the store answered from byte %d", got.offset)
	default:
		// A store or proxy that ignores Range answers from the start.
		_, err = io.CopyN(io.Discard, got, want.offset-got.offset)
	}
	if err != nil {
		_ = got.Close()
		return nil, err
	}
	return got, nil
}

func (s *store) Get(ctx context.Context, key string) ([]byte, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	var data []byte
	var size int64
	// The size is not known yet. The deadline suits an index or a catalog.
	const usualBytes = 16 << 20
	err := s.retry(ctx, metrics.Get, usualBytes, func(ctx context.Context) error {
		got, err := s.driver.get(ctx, s.prefix+key, span{})
		if err != nil {
			return err
		}
		defer func() { _ = got.Close() }()
		if size = got.objectSize; size > MaxGetBytes {
			return errTooLarge
		} else if size > usualBytes {
			return nil
		}
		data, err = io.ReadAll(io.LimitReader(got, MaxGetBytes+1))
		s.countBytes(metrics.Get, int64(len(data)))
		if len(data) > MaxGetBytes {
			return errTooLarge
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("get %q: %w", key, err)
	}
	if size > usualBytes {
		// It needs a longer deadline, and to be resumed if its connection breaks.
		data = make([]byte, size)
		if err := s.ReadAt(ctx, key, data, 0); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (s *store) Delete(ctx context.Context, keys []string) error {
	full := make([]string, len(keys))
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return err
		}
		full[i] = s.prefix + key
	}
	batchKeys, width := pageKeys, 1
	if s.deletesSingly {
		batchKeys, width = 1, singleDeleteWidth
	}
	batches, ctx := errgroup.WithContext(ctx)
	batches.SetLimit(width)
	for batch := range slices.Chunk(full, batchKeys) {
		batches.Go(func() error { return s.deleteBatch(ctx, batch) })
	}
	if err := batches.Wait(); err != nil {
		return fmt.Errorf("delete %d objects: %w", len(keys), err)
	}
	return nil
}

// deleteBatch asks again only for the keys that are left, and goes on for as long as they get fewer.
func (s *store) deleteBatch(ctx context.Context, keys []string) error {
	for {
		before := len(keys)
		err := s.retry(ctx, metrics.Delete, 0, func(ctx context.Context) (err error) {
			keys, err = s.driver.delete(ctx, keys)
			return err
		})
		if err == nil || !transient(err) || len(keys) >= before {
			return err
		}
	}
}

// retry makes up to maxAttempts attempts at moving size bytes.
func (s *store) retry(ctx context.Context, op metrics.Operation, size int64, try func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	limit := s.timeout + time.Duration(size/slowestBytesPerSecond)*time.Second
	backoff := firstBackoff
	for made := 1; ; made++ {
		attemptCtx, cancel := context.WithTimeout(ctx, limit)
		began := time.Now()
		err := try(attemptCtx)
		s.countAttempt(ctx, op, began, err)
		if op == metrics.List && attemptCtx.Err() != nil {
			limit *= listTimeoutGrowth
		}
		cancel()
		if err == nil || made == maxAttempts || !transient(err) {
			return err
		}
		if !wake.Sleep(ctx, backoff/2+rand.N(backoff/2)) {
			if errors.Is(err, ctx.Err()) {
				return err
			}
			return fmt.Errorf("%w after: %w", ctx.Err(), err)
		}
		backoff *= 2
	}
}

// checkKey refuses a key unless it means the same in a URL, in XML and on a disk.
func checkKey(key string) error {
	if !fs.ValidPath(key) || strings.HasPrefix(key, ".") || strings.ContainsFunc(key, unicode.IsControl) {
		return fmt.Errorf("invalid object key %q", key)
	}
	return nil
}

// revocableReader stands between a caller's bytes and net/http, which may go on reading a request's body after Put has
// returned and the caller has reused the bytes.
type revocableReader struct {
	mu     sync.RWMutex
	source io.ReaderAt // nil once revoked
}

func (l *revocableReader) ReadAt(into []byte, offset int64) (int, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.source == nil {
		return 0, fs.ErrClosed
	}
	return l.source.ReadAt(into, offset)
}

// revoke waits for the reads in progress and fails all later ones.
func (l *revocableReader) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.source = nil
}
