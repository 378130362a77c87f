package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/varvelog/varve/internal/metrics"
)

const (
	maxAttempts  = 3
	firstBackoff = 100 * time.Millisecond

	// An attempt may take basePatience, and a second more for each slowestBytesPerSecond.
	basePatience          = 10 * time.Second
	slowestBytesPerSecond = 1 << 20

	// pageKeys is the most keys that S3 lists or deletes in one request.
	pageKeys = 1000
)

// driver makes single attempts on full keys. Deadlines, retries, paging and the
// checks of a reply belong to store, so that every driver has the same ones.
type driver interface {
	put(ctx context.Context, key string, body Body) error
	// get reads part of an object, or all of it if part is zero.
	get(ctx context.Context, key string, part span) (download, error)
	// list returns the next objects in key order. The page is empty only if more is false.
	list(ctx context.Context, prefix, startAfter string) (page []Object, more bool, err error)
	// delete removes up to pageKeys objects.
	delete(ctx context.Context, keys []string) error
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
}

// store makes a Bucket of a driver.
type store struct {
	driver   driver
	prefix   string // empty, or ends with a slash
	patience time.Duration
}

func (s *store) Put(ctx context.Context, key string, body Body) error {
	if err := checkKey(key); err != nil {
		return err
	}
	loan := &loanedReader{source: body.ReaderAt}
	defer loan.recall()
	body.ReaderAt = loan
	err := s.retry(ctx, metrics.Put, body.Size, func(ctx context.Context) error {
		return s.driver.put(ctx, s.prefix+key, body)
	})
	if err != nil {
		return fmt.Errorf("put %q: %w", key, err)
	}
	countBytes(ctx, metrics.Put, body.Size)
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
			unfilled[i], want = piece[n:], span{offset: want.offset + int64(n), length: want.length - int64(n)}
			countBytes(ctx, metrics.Get, int64(n))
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
		countBytes(ctx, metrics.Get, int64(len(data)))
		if len(data) > MaxGetBytes {
			return errTooLarge
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("get %q: %w", key, err)
	}
	if size > usualBytes {
		// It needs a longer deadline, and to be resumed if it is cut.
		data = make([]byte, size)
		if err := s.ReadAt(ctx, key, data, 0); err != nil {
			return nil, err
		}
	}
	return data, nil
}

func (s *store) List(ctx context.Context, prefix, startAfter string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		after := ""
		if startAfter != "" {
			after = s.prefix + startAfter
		}
		for more := true; more; {
			var page []Object
			err := s.retry(ctx, metrics.List, 0, func(ctx context.Context) (err error) {
				page, more, err = s.driver.list(ctx, s.prefix+prefix, after)
				return err
			})
			if err != nil {
				yield(Object{}, fmt.Errorf("list %q: %w", prefix, err))
				return
			}
			for _, object := range page {
				if object.Key <= after {
					yield(Object{}, fmt.Errorf("list %q: the store does not list keys in order: %q follows %q", prefix, object.Key, after))
					return
				}
				after = object.Key
				object.Key = strings.TrimPrefix(object.Key, s.prefix)
				// Consoles make a "folder" as an empty object whose key ends with a slash.
				if !strings.HasSuffix(after, "/") && !yield(object, nil) {
					return
				}
			}
		}
	}
}

func (s *store) Delete(ctx context.Context, keys []string) error {
	full := make([]string, len(keys))
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return err
		}
		full[i] = s.prefix + key
	}
	for batch := range slices.Chunk(full, pageKeys) {
		err := s.retry(ctx, metrics.Delete, 0, func(ctx context.Context) error { return s.driver.delete(ctx, batch) })
		if err != nil {
			return fmt.Errorf("delete %d objects: %w", len(keys), err)
		}
	}
	return nil
}

// retry makes up to maxAttempts attempts at moving sizeBytes.
func (s *store) retry(ctx context.Context, op metrics.Operation, sizeBytes int64, attempt func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	limit := s.patience + time.Duration(sizeBytes/slowestBytesPerSecond)*time.Second
	backoff := firstBackoff
	for made := 1; ; made++ {
		attemptCtx, cancel := context.WithTimeout(ctx, limit)
		began := time.Now()
		err := attempt(attemptCtx)
		countAttempt(ctx, op, began, err)
		cancel()
		if err == nil || made == maxAttempts || !transient(err) {
			return err
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
			backoff *= 2
		case <-ctx.Done():
			if errors.Is(err, ctx.Err()) {
				return err
			}
			return fmt.Errorf("%w after: %w", ctx.Err(), err)
		}
	}
}

// checkKey admits the keys that mean the same in a URL, in XML and on a disk.
func checkKey(key string) error {
	if !fs.ValidPath(key) || strings.HasPrefix(key, ".") || strings.ContainsFunc(key, unicode.IsControl) {
		return fmt.Errorf("invalid object key %q", key)
	}
	return nil
}

// loanedReader lends a caller's bytes to net/http, which may go on reading a
// request's body after the call has returned and the bytes have been reused.
type loanedReader struct {
	mu     sync.RWMutex
	source io.ReaderAt // nil once recalled
}

func (l *loanedReader) ReadAt(into []byte, offset int64) (int, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.source == nil {
		return 0, fs.ErrClosed
	}
	return l.source.ReadAt(into, offset)
}

// recall waits for the reads in progress and fails all later ones.
func (l *loanedReader) recall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.source = nil
}
