// Package replay reads a topic straight from the bucket, with no broker and no database. Start with Open and
// Replay.Run. Brokers may be at work meanwhile: if an object goes, the replay lists the bucket again and goes on.
package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	indexesInFlight = 16
	// Memory is this many blocks, each of 1 MiB or of one larger batch.
	blocksInFlight = 32
	// maxListings is how often in a row the bucket is listed again because an object has gone.
	maxListings = 4
)

// Bound is one end of the records that are wanted: an offset in every partition, or a time that each record's own
// timestamp is compared with. With neither it bounds nothing.
type Bound struct {
	// Offset counts back from the end if it is negative.
	Offset *int64
	Time   *time.Time
}

// offset returns the bound's offset in a partition that ends at end, or otherwise if it has none.
func (b Bound) offset(otherwise, end int64) int64 {
	switch {
	case b.Offset == nil:
		return otherwise
	case *b.Offset < 0:
		return max(end+*b.Offset, 0)
	}
	return min(*b.Offset, end)
}

// Options say which records to replay.
type Options struct {
	Topic string
	// Partitions are the partitions to read. If there are none, all are read.
	Partitions []int
	// From is the first offset or instant that is wanted, and Until the first that is left out.
	From, Until Bound
	// Uncommitted includes the records of open and aborted transactions.
	Uncommitted bool
}

// UnknownTopicError means that the catalog has no topic of that name.
type UnknownTopicError struct {
	Topic string
	Known []string
}

func (e *UnknownTopicError) Error() string {
	return fmt.Sprintf("the bucket has no topic %q", e.Topic)
}

// Reach is how much of a partition the bucket holds.
type Reach struct {
	Partition  int32
	Start, End int64
	// StableEnd is where the first transaction begins that is open at End.
	StableEnd int64
	// WrittenAt is the time of the last checkpoint, or zero.
	WrittenAt time.Time
}

// partition is one partition's progress.
type partition struct {
	Reach
	topic  string
	pieces []inventory.Piece
	listed bool
	// The offsets from first to stop are wanted, and those below next are dealt with.
	first, next, stop int64
	// deleted is where the log starts, which can rise while the replay is seeking.
	deleted int64
	// seeking holds until a record at From.Time or later has been found, and reachesBack once an older one has been
	// found before it.
	seeking, reachesBack, done bool
	damage                     []error
}

// fail notes offsets that cannot be read, and goes on after them.
func (p *partition) fail(from, to int64, cause error) {
	if from, to = max(from, p.next), min(to, p.stop); from < to {
		err := fmt.Errorf("topic %q, partition %d, offsets %d to %d: %w", p.topic, p.Partition, from, to-1, cause)
		p.damage = append(p.damage, err)
		p.next = to
	}
}

// Replay is one pass over what the bucket held when it was opened.
type Replay struct {
	// Unreadable are packs that may or may not hold some of the topic.
	Unreadable []inventory.Unreadable
	// Topic is as the catalog had it when the replay was opened.
	Topic model.CatalogTopic

	bucket     bucket.Bucket
	options    Options
	partitions []*partition
}

// Open finds the topic's segments.
func Open(ctx context.Context, b bucket.Bucket, options Options) (*Replay, error) {
	// A marker of a later version may stand for keys that this one would overlook.
	if _, err := binding.Markers(ctx, b); err != nil {
		return nil, err
	}
	r := &Replay{bucket: b, options: options}
	for attempt, complete := 0, false; !complete && attempt < maxListings; attempt++ {
		r.partitions = nil
		err := r.findPieces(ctx)
		if err == nil {
			complete, err = r.readEnds(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, p := range r.partitions {
		end := r.end(p)
		p.first = max(options.From.offset(0, end), p.Start)
		p.stop = max(options.Until.offset(end, end), p.Start)
	}
	r.Rewind()
	return r, nil
}

// Rewind makes the next Run give the same records again.
func (r *Replay) Rewind() {
	for _, p := range r.partitions {
		p.next, p.deleted, p.damage = p.first, p.Start, nil
		p.seeking, p.reachesBack, p.done = r.options.From.Time != nil, false, false
	}
}

// end is the offset below which the partition's records may be shown.
func (r *Replay) end(p *partition) int64 {
	if r.options.Uncommitted {
		return p.End
	}
	return p.StableEnd
}

// Deletion is offsets from First to Last that were asked for, or that may have held records of the times that were
// asked for, and that the topic no longer has.
type Deletion struct {
	Partition   int32
	First, Last int64
}

// Deletions returns what a finished Run has missed because it was already deleted. A replay without bounds misses
// nothing, since it asks only for what the topic has. The times of deleted records are not known, so they are assumed
// to be among the wanted ones, unless the log begins before From.Time and that time is within the topic's retention.
func (r *Replay) Deletions(now time.Time) (deletions []Deletion) {
	from, until, config := r.options.From, r.options.Until, topicconfig.Resolve(r.Topic.Overrides)
	if from == (Bound{}) && until == (Bound{}) {
		return nil
	}
	withinRetention := from.Time != nil &&
		(!config.Delete || config.RetentionMs < 0 || now.UnixMilli()-from.Time.UnixMilli() <= config.RetentionMs)
	for _, p := range r.partitions {
		first, stop := from.offset(0, r.end(p)), min(until.offset(p.deleted, r.end(p)), p.deleted)
		if first < stop && (!withinRetention || !p.reachesBack) {
			deletions = append(deletions, Deletion{Partition: p.Partition, First: first, Last: stop - 1})
		}
	}
	return deletions
}

// Since returns a time that no record of the replay is older than.
func (r *Replay) Since() time.Time {
	if from := r.options.From.Time; from != nil {
		return *from
	}
	return time.UnixMilli(0)
}

// Reaches says how far the bucket reaches in each of the chosen partitions.
func (r *Replay) Reaches() []Reach {
	reaches := make([]Reach, len(r.partitions))
	for i, p := range r.partitions {
		reaches[i] = p.Reach
	}
	return reaches
}

// Progress returns the part of the chosen offsets that is dealt with, from 0 to 1. While Run runs, only its callback
// may call it.
func (r *Replay) Progress() float64 {
	var done, all int64
	for _, p := range r.partitions {
		size := max(p.stop-p.first, 0)
		if all += size; p.done {
			done += size
		} else {
			done += min(p.next-p.first, size)
		}
	}
	return float64(done) / float64(max(all, 1))
}

// Run calls emit with the records, one partition after another, and stops at its first error. A record's slices last
// only for the call. Run goes on past offsets that are missing or damaged, and then returns an error that names them.
func (r *Replay) Run(ctx context.Context, emit func(partition int32, r record.Record) error) error {
	for stalled := 0; ; {
		before := r.Progress()
		err := r.pass(ctx, emit, stalled >= maxListings)
		if !errors.Is(err, errMoved) {
			var damage []error
			for _, p := range r.partitions {
				damage = append(damage, p.damage...)
			}
			return errors.Join(append(damage, err)...)
		}
		if stalled++; r.Progress() > before {
			stalled = 0
		}
		if err := r.findPieces(ctx); err != nil {
			return err
		}
	}
}
