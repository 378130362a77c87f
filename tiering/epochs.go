package tiering

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/segment"
)

const (
	// LogStarts waits this long for the epochs that it has to read from batches, and then answers without them.
	epochReadTimeout   = 3 * time.Second
	parallelEpochReads = 16
	// epochReadBytes is the size of the fetch that those reads count as.
	epochReadBytes = 16 << 20
)

// EndOfEpoch returns the offset up to which a client may trust what it read in the given leader epoch. That is the
// high watermark, unless a restore has since ended the log lower: nothing else ever takes offsets back.
func (p *Partition) EndOfEpoch(epoch int32) (int64, error) {
	bounds, err := p.Bounds()
	if err != nil {
		return 0, err
	}
	end, imported := bounds.HighWatermark, p.topic.Load().Import
	for _, restore := range p.restores {
		// What a restore takes from an import is copied again, to the same offsets.
		duringImport := imported.Unfinished() || imported != nil && restore.LeaderEpoch < imported.MinEpoch
		if epoch < restore.LeaderEpoch && !duringImport {
			end = min(end, restore.End)
		}
	}
	return end, nil
}

// LogStart is the offset at which a partition's log starts, and the leader epoch that wrote that offset. In an empty
// log it is the current epoch, as in Kafka.
type LogStart struct {
	model.OffsetEpoch
	// Err is set if the partition has stopped.
	Err error
	// search says that the log has a first batch, whose epoch is not in memory.
	search bool
}

// LogStarts returns the start of each partition, in order. It looks for the epochs in memory, then in Postgres with one
// query, and last in the batches themselves. An epoch that it cannot find is model.UnknownEpoch.
func (l *Log) LogStarts(ctx context.Context, partitions []*Partition) []LogStart {
	starts := make([]LogStart, len(partitions))
	var searches []epochSearch
	for i, p := range partitions {
		if starts[i] = p.startFromMemory(); starts[i].search {
			searches = append(searches, epochSearch{p, &starts[i].OffsetEpoch})
		}
	}
	if len(searches) == 0 {
		return starts
	}
	epochs, err := l.epochs.FindEpochs(ctx, startsOf(searches))
	if err == nil {
		for i, s := range searches {
			// Postgres knows the epochs of this cluster's leaders, and an imported batch has one of its source's.
			if s.start.Offset >= s.partition.importEnd() {
				s.setEpoch(epochs[i])
			}
		}
		if read := l.readEpochs(ctx, slices.DeleteFunc(searches, epochSearch.done)); len(read) > 0 {
			// No later leader then needs to read these batches.
			err = l.epochs.RememberEpochs(ctx, read)
		}
	}
	if err != nil {
		l.member.Postgres.Failed(err)
	}
	return starts
}

func (p *Partition) startFromMemory() LogStart {
	bounds, err := p.Bounds()
	start := model.OffsetEpoch{Partition: p.ID(), Offset: bounds.LogStart, Epoch: model.UnknownEpoch}
	if p.Epoch() == 0 || bounds.LogStart >= bounds.HighWatermark {
		start.Epoch = p.EndEpoch()
	} else if known := p.startEpoch.Load(); known != nil && known.Offset == bounds.LogStart {
		start.Epoch = known.Epoch
	} else {
		return LogStart{OffsetEpoch: start, search: true}
	}
	return LogStart{OffsetEpoch: start, Err: err}
}

// epochSearch points at an answer of LogStarts whose epoch is still to be filled in.
type epochSearch struct {
	partition *Partition
	start     *model.OffsetEpoch
}

func (s epochSearch) setEpoch(epoch int32) {
	if s.start.Epoch = epoch; s.done() {
		s.partition.startEpoch.Store(new(*s.start))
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

// readEpochs takes each epoch from the first batch of its log, and returns those that it has found.
func (l *Log) readEpochs(ctx context.Context, searches []epochSearch) []model.OffsetEpoch {
	ctx, cancel := context.WithTimeout(ctx, epochReadTimeout)
	defer cancel()
	for left := searches; len(left) > 0 && ctx.Err() == nil; {
		var ready []epochSearch
		ready, left = l.loadFirstBlocks(ctx, left)
		var reads errgroup.Group
		reads.SetLimit(parallelEpochReads)
		for _, s := range ready {
			reads.Go(func() error {
				s.read(ctx)
				return nil
			})
		}
		_ = reads.Wait()
	}
	return startsOf(slices.DeleteFunc(searches, func(s epochSearch) bool { return !s.done() }))
}

// loadFirstBlocks loads some of the logs' first blocks from the bucket, so that neighbours in a pack share a GET. It
// returns the searches that can be read now, and the others.
func (l *Log) loadFirstBlocks(ctx context.Context, searches []epochSearch) (ready, left []epochSearch) {
	var inBucket []epochSearch
	fetch := cold.Fetch{MaxBytes: epochReadBytes}
	for _, s := range searches {
		first := cold.Span{Partition: s.partition.ID(), Base: s.start.Offset, End: s.start.Offset + 1}
		if available, _, _ := s.partition.Available(Position{Offset: first.Base}); available != InBucket {
			ready = append(ready, s)
			continue
		}
		inBucket = append(inBucket, s)
		fetch.Wants = append(fetch.Wants, cold.Want{Span: first, MaxBytes: segment.BlockBytes})
	}
	if len(ready) > 0 {
		return ready, inBucket
	}
	for i, bytes := range l.cold.Prepare(ctx, fetch) {
		if bytes > 0 {
			ready = append(ready, inBucket[i])
		} else {
			left = append(left, inBucket[i])
		}
	}
	return ready, left
}

func (s epochSearch) read(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	// Read logs its own failures.
	batches, err := s.partition.Read(ctx, Position{Offset: s.start.Offset}, 1)
	defer batches.Release()
	if err == nil && len(batches.Chunks) > 0 {
		s.setEpoch(record.Batch(batches.Chunks[0]).LeaderEpoch())
	}
}
