package tiering

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
)

const (
	// An answer waits this long for epochs that only records can tell, and then goes without them.
	epochReadTimeout   = 3 * time.Second
	parallelEpochReads = 16
)

// epochHistory is what a leader knows of the epochs before its own.
type epochHistory struct {
	// restores is set before the partition serves, and never changes.
	restores []model.RestorePoint
	// start is the log start whose epoch was last looked up, or nil.
	start atomic.Pointer[model.OffsetEpoch]
}

// beginEpochs records where the rebuilt logs end, which is where their leader
// epochs begin, and returns their restore points. If it cannot, the rebuilds fail.
func (l *Log) beginEpochs(
	ctx context.Context, partitions []*Partition, rebuilds map[int64]*rebuild,
) map[int64][]model.RestorePoint {
	var starts []model.OffsetEpoch
	for _, p := range partitions {
		// Epoch 0 begins at offset 0, and follows no restore.
		if r := rebuilds[p.seat.ID]; r.err == nil && p.seat.Epoch > 0 {
			starts = append(starts, model.OffsetEpoch{Partition: p.seat.ID, Offset: r.end, Epoch: p.seat.Epoch})
		}
	}
	if len(starts) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, takeoverRead)
	defer cancel()
	restores, err := l.config.Checkpoints.BeginEpochs(ctx, starts)
	for _, start := range starts {
		rebuilds[start.Partition].err = err
	}
	return restores
}

// EndOfEpoch returns how far a client may trust what it has read up to an
// earlier or the current epoch. Only a restore ever takes offsets back.
func (p *Partition) EndOfEpoch(epoch int32) (int64, error) {
	bounds, err := p.Bounds()
	if err != nil {
		return 0, err
	}
	end := bounds.End
	for _, restore := range p.epochs.restores {
		if epoch < restore.LeaderEpoch {
			end = min(end, restore.End)
		}
	}
	return end, nil
}

// LogStart is where a partition's log starts, and the leader epoch that wrote
// that offset. In an empty log that is the current epoch, as it is in Kafka.
type LogStart struct {
	model.OffsetEpoch
	// Err is set if the partition has stopped.
	Err error
}

// LogStarts returns the start of each partition, in order. Epochs come from
// memory or from one query. Only for records that Postgres has no history of is
// a batch read, once. An epoch that cannot be found is metadata.UnknownEpoch.
func (l *Log) LogStarts(ctx context.Context, partitions []*Partition) []LogStart {
	starts := make([]LogStart, len(partitions))
	var searches []epochSearch
	for i, p := range partitions {
		if starts[i] = p.startFromMemory(); starts[i].Err == nil && starts[i].Epoch == model.UnknownEpoch {
			searches = append(searches, epochSearch{p, &starts[i].OffsetEpoch})
		}
	}
	if len(searches) == 0 {
		return starts
	}
	epochs, err := l.config.Checkpoints.FindEpochs(ctx, startsOf(searches))
	if err != nil {
		l.member.Postgres.Failed(err)
		return starts
	}
	for i, s := range searches {
		s.found(epochs[i])
	}
	l.readEpochs(ctx, slices.DeleteFunc(searches, epochSearch.done))
	return starts
}

func (p *Partition) startFromMemory() LogStart {
	bounds, err := p.Bounds()
	start := model.OffsetEpoch{Partition: p.seat.ID, Offset: bounds.Start, Epoch: model.UnknownEpoch}
	if p.seat.Epoch == 0 || bounds.Start >= bounds.End {
		start.Epoch = p.seat.Epoch
	} else if known := p.epochs.start.Load(); known != nil && known.Offset == bounds.Start {
		start.Epoch = known.Epoch
	}
	return LogStart{start, err}
}

// epochSearch is a log start whose epoch is wanted.
type epochSearch struct {
	partition *Partition
	start     *model.OffsetEpoch
}

func (s epochSearch) found(epoch int32) {
	if s.start.Epoch = epoch; s.done() {
		s.partition.epochs.start.Store(new(*s.start))
	}
}

func (s epochSearch) done() bool { return s.start.Epoch != model.UnknownEpoch }

func startsOf(searches []epochSearch) []model.OffsetEpoch {
	starts := make([]model.OffsetEpoch, len(searches))
	for i, s := range searches {
		starts[i] = *s.start
	}
	return starts
}

// readEpochs takes each epoch from the log's first batch, and saves it for later leaders.
func (l *Log) readEpochs(ctx context.Context, searches []epochSearch) {
	readCtx, cancel := context.WithTimeout(ctx, epochReadTimeout)
	defer cancel()
	var reads errgroup.Group
	reads.SetLimit(parallelEpochReads)
	for _, s := range searches {
		if readCtx.Err() == nil {
			reads.Go(func() error { s.found(s.partition.epochAt(readCtx, s.start.Offset)); return nil })
		}
	}
	_ = reads.Wait()
	found := slices.DeleteFunc(searches, func(s epochSearch) bool { return !s.done() })
	if len(found) == 0 {
		return
	}
	if err := l.config.Checkpoints.RememberEpochs(ctx, startsOf(found)); err != nil {
		l.member.Postgres.Failed(err)
	}
}

// epochAt returns the epoch of the first batch from offset on. Read reports its own failures.
func (p *Partition) epochAt(ctx context.Context, offset int64) int32 {
	batches, err := p.Read(ctx, Position{Offset: offset}, 1)
	defer batches.Release()
	if err != nil || len(batches.Chunks) == 0 {
		return model.UnknownEpoch
	}
	first, _, err := record.Next(batches.Chunks[0])
	if err != nil {
		return model.UnknownEpoch
	}
	return first.LeaderEpoch()
}
