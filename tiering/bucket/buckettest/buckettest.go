// Package buckettest gives tests a real bucket, and a wrapper that counts, delays and fails the calls to one.
package buckettest

import (
	"context"
	"iter"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/tiering/bucket"
)

// New returns an empty file bucket that is removed with the test.
func New(t testing.TB) bucket.Bucket {
	t.Helper()
	opened, err := bucket.Open(t.Context(), (&url.URL{Scheme: "file", Path: t.TempDir()}).String())
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

// Op is a kind of call.
type Op string

// The kinds of call. Read stands for both ReadAt and Get.
const (
	Put    Op = "put"
	Read   Op = "read"
	List   Op = "list"
	Delete Op = "delete"
)

// Call is one call on a bucket. The Key of a List is its prefix, and a Delete is one Call for each key.
type Call struct {
	Op  Op
	Key string
}

// Faulty is a bucket under a test's control. Its settings may change at any time, and its hooks run on the caller's
// goroutine with no lock held.
type Faulty struct {
	inner bucket.Bucket
	*control
}

// control is what a Faulty shares with its metered copies.
type control struct {
	mu            sync.Mutex
	before, after func(context.Context, Call) error
	delays        map[Op]time.Duration
	calls         []Call
}

// Wrap returns a Faulty that passes every call to inner until told otherwise.
func Wrap(inner bucket.Bucket) *Faulty { return &Faulty{inner, new(control)} }

// Metered implements bucket.Bucket. The result has the same hooks, delays and list of calls as f.
func (f *Faulty) Metered(counters *metrics.Bucket) bucket.Bucket {
	return &Faulty{f.inner.Metered(counters), f.control}
}

// Before sets the hook that runs ahead of each call; nil removes it. An error from it fails the call without effect.
func (f *Faulty) Before(hook func(context.Context, Call) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.before = hook
}

// After sets the hook that runs once a call has succeeded; nil removes it. An error from it fails a call that took
// effect, as a lost reply does.
func (f *Faulty) After(hook func(context.Context, Call) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.after = hook
}

// Delay makes every later Put and Read wait before it starts.
func (f *Faulty) Delay(put, read time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.delays = map[Op]time.Duration{Put: put, Read: read}
}

// Calls returns the calls begun so far, failed ones included, oldest first.
func (f *Faulty) Calls() []Call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.calls)
}

// Count returns how many of Calls are of one kind.
func (f *Faulty) Count(op Op) int {
	return len(slices.DeleteFunc(f.Calls(), func(call Call) bool { return call.Op != op }))
}

func (f *Faulty) run(ctx context.Context, call Call, effect func() error) error {
	f.mu.Lock()
	f.calls = append(f.calls, call)
	before, delay := f.before, f.delays[call.Op]
	f.mu.Unlock()
	if before != nil {
		if err := before(ctx, call); err != nil {
			return err
		}
	}
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := effect(); err != nil {
		return err
	}
	f.mu.Lock()
	after := f.after
	f.mu.Unlock()
	if after != nil {
		return after(ctx, call)
	}
	return nil
}

// Put implements bucket.Bucket.
func (f *Faulty) Put(ctx context.Context, key string, body bucket.Body) error {
	return f.run(ctx, Call{Put, key}, func() error { return f.inner.Put(ctx, key, body) })
}

// ReadAt implements bucket.Bucket.
func (f *Faulty) ReadAt(ctx context.Context, key string, into []byte, offset int64) error {
	return f.run(ctx, Call{Read, key}, func() error { return f.inner.ReadAt(ctx, key, into, offset) })
}

// ReadPieces implements bucket.Bucket.
func (f *Faulty) ReadPieces(ctx context.Context, key string, pieces [][]byte, offset int64) error {
	return f.run(ctx, Call{Read, key}, func() error { return f.inner.ReadPieces(ctx, key, pieces, offset) })
}

// Get implements bucket.Bucket.
func (f *Faulty) Get(ctx context.Context, key string) ([]byte, error) {
	var data []byte
	err := f.run(ctx, Call{Read, key}, func() (err error) {
		data, err = f.inner.Get(ctx, key)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// List implements bucket.Bucket. The After hook runs after the last object.
func (f *Faulty) List(ctx context.Context, prefix, startAfter string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		wanted := true
		err := f.run(ctx, Call{List, prefix}, func() error {
			for object, err := range f.inner.List(ctx, prefix, startAfter) {
				if err != nil {
					return err
				}
				if wanted = yield(object, nil); !wanted {
					break
				}
			}
			return nil
		})
		if err != nil && wanted {
			yield(bucket.Object{}, err)
		}
	}
}

// Delete implements bucket.Bucket. It stops at the first key that fails, so a hook can leave a batch half done.
func (f *Faulty) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		err := f.run(ctx, Call{Delete, key}, func() error { return f.inner.Delete(ctx, []string{key}) })
		if err != nil {
			return err
		}
	}
	return nil
}
