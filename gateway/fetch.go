package gateway

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/tiering"
)

const (
	// Once a fetch has records in hand, it waits only this long for partitions
	// that are still in the bucket. Their GETs go on, for the next fetch.
	stragglerWait = 100 * time.Millisecond
	// maxColdReads bounds the goroutines and the blocks that one fetch holds.
	maxColdReads = 64
	// maxOverreadBytes bounds what one fetch reads from the disk beyond its limits.
	maxOverreadBytes = 8 << 20
	// maxReusedPartitions keeps the workspace of an unusually wide fetch from staying in memory.
	maxReusedPartitions = 1000
)

// fetch is one Fetch request on its way: it waits, then reads, once.
type fetch struct {
	server *Server
	// req has no topics. They are in topics, and the partitions of all of them in wanted.
	req    *kmsg.FetchRequest
	topics []wantedTopic
	wanted []wantedPartition
	// refusals say, by position in wanted, why partitions cannot be read here.
	refusals map[int]error
	// workspace is nil until the wait is over.
	*workspace
	// hold is the room for what it plans to read.
	hold *limit.Hold
}

// workspace has an entry in each list for each partition that a fetch wants. Workspaces are reused, because they
// would be most of the garbage that idle consumers make.
type workspace struct {
	reads   []partitionRead
	answers []kmsg.FetchResponseTopicPartition
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

type partitionRead struct {
	partition *tiering.Partition
	at        tiering.Position
	maxBytes  int64
	available int64
	tiering.Batches
	err error
}

// survey finds out what each partition has to read.
func (f *fetch) survey() {
	f.workspace = workspaces.Get().(*workspace)
	f.reads, f.answers = slices.Grow(f.reads, len(f.wanted)), slices.Grow(f.answers, len(f.wanted))
	for i, wanted := range f.wanted {
		r := partitionRead{partition: wanted.partition, at: f.position(wanted), maxBytes: int64(wanted.maxBytes)}
		if r.err = f.refusals[i]; r.err == nil {
			r.available, r.Bounds, r.err = r.partition.Available(r.at)
		}
		f.reads = append(f.reads, r)
	}
}

// confirmOutOfRange makes sure before a client is told to reset its position.
func (f *fetch) confirmOutOfRange(ctx context.Context) {
	confirm := sync.OnceValue(func() error { return f.server.confirm(ctx) })
	for i := range f.reads {
		if r := &f.reads[i]; errors.Is(r.err, tiering.ErrOutOfRange) {
			if r.err = confirm(); r.err == nil {
				r.available, r.Bounds, r.err = r.partition.Available(r.at)
			}
		}
	}
}

func (f *fetch) read(ctx context.Context, tenant *limit.Tenant) (err error) {
	f.confirmOutOfRange(ctx)
	budget := int64(max(0, min(f.req.MaxBytes, maxFetchBytes)))
	hot, cold, planned := f.plan(budget)
	room := f.server.rooms.responses
	if planned > leanFetchBytes {
		if f.hold = room.large.TryTake(tenant, planned); f.hold == nil {
			budget = leanFetchBytes
			hot, cold, planned = f.plan(budget)
		}
	}
	if need := max(planned, firstBatchBytes(hot), firstBatchBytes(cold)); f.hold == nil && need > allowanceBytes {
		if f.hold, err = room.of(need).Take(ctx, tenant, need); err != nil {
			return err
		}
	}
	held := int64(0)
	for _, r := range hot {
		// A read takes whole batches, so small shares can add up to far more than planned.
		if held > planned+maxOverreadBytes {
			break
		}
		r.read(ctx)
		held += int64(r.Held())
	}
	readCold(ctx, cold, held > 0)
	f.trim(budget)
	return nil
}

// firstBatchBytes is a guess at the one batch that is read however small the budget.
func firstBatchBytes(reads []*partitionRead) int64 {
	if len(reads) == 0 {
		return 0
	}
	return min(reads[0].available, leanFetchBytes)
}

// retained returns what the fetch holds besides the records that it answers with.
func (f *fetch) retained() (bytes int64) {
	for i := range f.reads {
		bytes += int64(elementBytes + f.reads[i].Held() - f.reads[i].Size())
	}
	return bytes
}

// plan spends the budget in the order of the request, and returns the
// partitions worth reading, each with its maxBytes lowered to its share.
func (f *fetch) plan(budget int64) (hot, cold []*partitionRead, planned int64) {
	for i := range f.reads {
		r := &f.reads[i]
		r.maxBytes = min(r.maxBytes, budget-planned)
		switch first := len(hot)+len(cold) == 0; {
		case r.err != nil || r.available == 0 || r.maxBytes == 0 && !first:
			continue
		case r.available != tiering.InBucket:
			hot = append(hot, r)
		case len(cold) < maxColdReads:
			cold = append(cold, r)
		default:
			continue
		}
		planned += min(r.maxBytes, r.available)
	}
	return hot, cold, planned
}

func (r *partitionRead) read(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	bounds := r.Bounds
	r.Batches, r.err = r.partition.Read(ctx, r.at, int(r.maxBytes))
	// The next fetch picks up an abandoned read, or confirms a moved log start.
	if errors.Is(r.err, context.Canceled) || errors.Is(r.err, context.DeadlineExceeded) || errors.Is(r.err, tiering.ErrOutOfRange) {
		r.Batches, r.err = tiering.Batches{Bounds: bounds}, nil
	}
}

// readCold reads side by side, and past the request's maximum wait if it must:
// an empty answer would only bring the same request again.
func readCold(ctx context.Context, reads []*partitionRead, inHand bool) {
	if len(reads) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	patience := time.AfterFunc(storageTimeout, cancel)
	defer patience.Stop()
	hurry := sync.OnceFunc(func() { patience.Reset(stragglerWait) })
	if inHand {
		hurry()
	}
	var all sync.WaitGroup
	for _, r := range reads {
		all.Go(func() {
			if r.read(ctx); len(r.Chunks) > 0 {
				hurry()
			}
		})
	}
	all.Wait()
}

// trim keeps the limits. Each read has returned a batch however large, but only
// the first partition with records may pass them.
func (f *fetch) trim(budget int64) {
	first := true
	for i := range f.reads {
		r := &f.reads[i]
		size := int64(r.Size())
		if !first && size > min(r.maxBytes, budget) {
			r.Release()
		} else if size > 0 {
			first, budget = false, budget-size
		}
	}
}

func (f *fetch) release() {
	for i := range f.reads {
		f.reads[i].Release()
	}
	f.hold.Release()
	if len(f.reads) <= maxReusedPartitions {
		clear(f.reads)
		clear(f.answers)
		f.reads, f.answers = f.reads[:0], f.answers[:0]
		workspaces.Put(f.workspace)
	}
	f.workspace = nil
}
