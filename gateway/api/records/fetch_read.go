package records

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/gateway/mempool"
	"github.com/varvelog/varve/tiering"
)

const (
	// maxFetchBytes bounds the records of a response, except that its first batch is sent however large it is.
	maxFetchBytes = 16 << 20
	// leanFetchBytes takes the place of maxFetchBytes while memory is short.
	leanFetchBytes = 1 << 20
	// stragglerWait is how long a fetch that already has records waits for partitions that are read from the bucket.
	// Their GETs go on, for the next fetch.
	stragglerWait = 100 * time.Millisecond
	// journalStragglerWait takes its place for journal objects, which hold the newest records.
	journalStragglerWait = 15 * time.Millisecond
	// parallelColdReads bounds the goroutines of one fetch.
	parallelColdReads = 64
	// maxOverreadBytes bounds what one fetch reads from the disk beyond its limits.
	maxOverreadBytes = 8 << 20
	// maxReusedPartitions keeps the workspace of an unusually wide fetch from staying in memory.
	maxReusedPartitions = 1000
)

// workspace has an entry in each list for each partition that a fetch wants. Workspaces are reused, because they
// would be most of the garbage that idle consumers make.
type workspace struct {
	reads   []partitionRead
	answers []kmsg.FetchResponseTopicPartition
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

type partitionRead struct {
	partition *tiering.Partition
	// remote is set instead of partition if another leader's plan has something to read.
	remote    *remoteRead
	at        tiering.Position
	maxBytes  int64
	available int64
	// inBucket says that available counts only what has been loaded from the bucket.
	inBucket bool
	tiering.Batches
	err error
}

// findAvailable finds out how much each partition has to read.
func (f *fetch) findAvailable() {
	f.workspace = workspaces.Get().(*workspace)
	f.reads, f.answers = slices.Grow(f.reads, len(f.wanted)), slices.Grow(f.answers, len(f.wanted))
	for i, wanted := range f.wanted {
		r := partitionRead{partition: wanted.partition, at: f.position(wanted), maxBytes: int64(wanted.maxBytes)}
		if r.err = f.refusals[i]; r.err == nil && r.partition != nil {
			r.available, r.Bounds, r.err = r.partition.Available(r.at)
		}
		f.reads = append(f.reads, r)
	}
	f.adoptPlans()
}

// confirmOutOfRange checks with Postgres before a client is told that its offset is out of range, since the client will
// then reset its position.
func (f *fetch) confirmOutOfRange(ctx context.Context) {
	confirm := sync.OnceValue(func() error { return f.handlers.confirmLeadership(ctx) })
	for i := range f.reads {
		if r := &f.reads[i]; errors.Is(r.err, tiering.ErrOutOfRange) {
			if r.err = confirm(); r.err == nil {
				r.available, r.Bounds, r.err = r.partition.Available(r.at)
			}
		}
	}
}

// budget returns the most that the fetch may answer with, unless its first batch is larger.
func (f *fetch) budget() int64 { return int64(max(0, min(f.req.MaxBytes, maxFetchBytes))) }

// read reserves memory for the records, and reads them. If a large response does not fit at once, it makes a small one.
func (f *fetch) read(ctx context.Context, c *api.Call) (err error) {
	budget := f.budget()
	f.readAhead(ctx, c.Serial, budget)
	hot, cold, planned := f.plan(budget)
	pools, owner := f.handlers.Pools.Responses, &c.Memory.Owner
	if planned > leanFetchBytes {
		if f.reservation = pools.Large.TryReserve(owner, planned); f.reservation == nil {
			budget = leanFetchBytes
			hot, cold, planned = f.plan(budget)
		}
	}
	need := max(planned, firstBatchBytes(hot), firstBatchBytes(cold))
	if f.reservation == nil && need > mempool.AllowanceBytes {
		if f.reservation, err = pools.For(need).Reserve(ctx, owner, need); err != nil {
			return err
		}
	}
	var held, expected int64
	var inJournal []*partitionRead
	for _, r := range hot {
		// A read takes whole batches, so small shares can add up to far more than planned.
		if held+expected > planned+maxOverreadBytes {
			break
		}
		if r.remote != nil {
			inJournal, expected = append(inJournal, r), expected+r.remote.Plan.Held(r.maxBytes)
		} else {
			f.readPartition(ctx, r)
			held += int64(r.Held())
		}
	}
	held += f.readJournal(ctx, inJournal, held)
	// A read of the bucket may still have to ask Postgres for aborts, or try again a GET that has failed.
	readInParallel(ctx, cold, held > 0, f.readPartition)
	f.trim(budget)
	return nil
}

// readAhead loads records for the partitions whose offsets are in the bucket, and lowers what each has available to
// what has arrived. It may take longer than the request's maximum wait, because an empty answer would only bring the
// same request again.
func (f *fetch) readAhead(ctx context.Context, consumer, budget int64) {
	cold := tiering.ColdFetch{Consumer: consumer, MaxBytes: budget, StragglerWait: stragglerWait}
	log, wait := f.handlers.Log, api.StorageTimeout
	for i := range f.reads {
		r := &f.reads[i]
		if r.inBucket = r.err == nil && r.available == tiering.InBucket; !r.inBucket {
			if r.err == nil && r.available > 0 {
				wait = stragglerWait
			}
			continue
		}
		read := tiering.ColdRead{Partition: r.partition, At: r.at, MaxBytes: r.maxBytes}
		if r.remote != nil {
			read.Planned = &r.remote.PlanRead
		}
		if cold.Reads = append(cold.Reads, read); r.mayAskForBytes() {
			wait = min(wait, max(log.SegmentTimeLeft(), stragglerWait))
		}
	}
	if len(cold.Reads) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	ready := log.ReadAhead(ctx, cold)
	overdue := log.SegmentTimeLeft() <= 0
	for i := range f.reads {
		if r := &f.reads[i]; r.inBucket {
			r.available, r.maxBytes, ready = ready[0], min(r.maxBytes, ready[0]), ready[1:]
			if overdue && r.mayAskForBytes() {
				r.err = tiering.ErrSlow
			}
		}
	}
}

// firstBatchBytes estimates the size of the first batch, which is read however small the budget is.
func firstBatchBytes(reads []*partitionRead) int64 {
	if len(reads) == 0 {
		return 0
	}
	return min(reads[0].available, leanFetchBytes)
}

// retained returns what the fetch holds besides the records that it answers with.
func (f *fetch) retained() int64 {
	bytes := f.planBytes
	for i := range f.reads {
		bytes += int64(mempool.ElementBytes + f.reads[i].Held() - f.reads[i].Size())
	}
	return bytes
}

// plan spends the budget in the order of the request. It returns the partitions whose batches are in segments in
// the bucket as cold and the others as hot, each with its maxBytes lowered to its share.
func (f *fetch) plan(budget int64) (hot, cold []*partitionRead, planned int64) {
	for i := range f.reads {
		r := &f.reads[i]
		r.maxBytes = min(r.maxBytes, budget-planned)
		switch first := len(hot)+len(cold) == 0; {
		case r.err != nil || r.available == 0 || r.maxBytes == 0 && !first:
			continue
		case r.inBucket:
			cold = append(cold, r)
		default:
			hot = append(hot, r)
		}
		planned += min(r.maxBytes, r.available)
	}
	return hot, cold, planned
}

// readPartition reads a partition that this broker leads, or the segments of another leader's plan.
func (f *fetch) readPartition(ctx context.Context, r *partitionRead) (hasRecords bool) {
	ctx, cancel := context.WithTimeout(ctx, api.StorageTimeout)
	defer cancel()
	bounds := r.Bounds
	if r.remote != nil {
		r.remote.MaxBytes = r.maxBytes
		f.handlers.Log.ReadSegments(ctx, &r.remote.PlanRead)
		r.Batches, r.err = r.remote.Batches, r.remote.Err
	} else {
		r.Batches, r.err = r.partition.Read(ctx, r.at, int(r.maxBytes))
	}
	if isTransient(r.err) {
		r.Batches, r.err = tiering.Batches{Bounds: bounds}, nil
	}
	return len(r.Chunks) > 0
}

// isTransient reports whether a read has failed in a way that is answered with no records and no error. The next fetch
// continues a read that was abandoned, or confirms that the log start has moved.
func isTransient(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, tiering.ErrOutOfRange)
}

// readInParallel makes reads that may be slow. Once the fetch has records, it waits only stragglerWait for the others.
func readInParallel[T any](
	ctx context.Context, reads []T, hasRecords bool, read func(context.Context, T) (hasRecords bool),
) {
	if len(reads) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := time.AfterFunc(api.StorageTimeout, cancel)
	defer timeout.Stop()
	hurry := sync.OnceFunc(func() { timeout.Reset(stragglerWait) })
	if hasRecords {
		hurry()
	}
	var all errgroup.Group
	all.SetLimit(parallelColdReads)
	for _, r := range reads {
		all.Go(func() error {
			if ctx.Err() == nil && read(ctx, r) {
				hurry()
			}
			return nil
		})
	}
	_ = all.Wait() // Each read has its own error.
}

// trim drops the reads that exceed the request's limits. Every read returns at least one batch, however large, but only
// the first partition with records may exceed them.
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
	f.reservation.Release()
	if len(f.reads) <= maxReusedPartitions {
		clear(f.reads)
		clear(f.answers)
		f.reads, f.answers = f.reads[:0], f.answers[:0]
		workspaces.Put(f.workspace)
	}
	f.workspace, f.reservation = nil, nil
}
