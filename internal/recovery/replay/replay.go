// Package replay reads a topic straight from the bucket, with no broker and no database. Start with Open and
// Replay.Run. Brokers may be at work meanwhile: if an object goes, the replay lists the bucket again and goes on.
//
// find.go lists the bucket, and group.go chooses the segments of some partitions at a time. pass.go goes through their
// blocks, which window.go reads ahead.
package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/recovery/inventory"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
)

const (
	indexesInFlight = 32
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

	// OnReach, if set, is called once for each partition, before its first record.
	OnReach func(Reach)
	// OnUnreadable, if set, is called once for each damaged pack that may hold some of the partitions.
	OnUnreadable func(inventory.Unreadable)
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
	topic string
	// pieces are known only while the partition is in the group.
	pieces []inventory.Piece
	// announced is set once Reach and the wanted offsets are fixed.
	announced bool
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

// Replay is one pass over what the bucket held when it was listed.
type Replay struct {
	// Topic is as the catalog had it when the replay was opened.
	Topic model.CatalogTopic

	bucket  bucket.Bucket
	options Options
	limits  groupLimits
	// partitions are in the order of their numbers.
	partitions []*partition
	listing    listing
	group      group
	unreadable map[string]bool
}

// Open lists the topic's objects, and finds the segments of its first partitions.
func Open(ctx context.Context, b bucket.Bucket, options Options) (*Replay, error) {
	return open(ctx, b, options, usualLimits)
}

func open(ctx context.Context, b bucket.Bucket, options Options, limits groupLimits) (*Replay, error) {
	// A marker of a later version may stand for keys that this one would overlook.
	if _, err := binding.Markers(ctx, b); err != nil {
		return nil, err
	}
	r := &Replay{bucket: b, options: options, limits: limits, unreadable: map[string]bool{}}
	if err := r.list(ctx); err != nil {
		return nil, err
	}
	if err := r.openGroup(ctx, 0); err != nil {
		return nil, err
	}
	return r, nil
}

// Rewind makes the next Run give the same records again.
func (r *Replay) Rewind() {
	for _, p := range r.partitions {
		r.rewind(p)
	}
}

func (r *Replay) rewind(p *partition) {
	p.next, p.deleted, p.damage = p.first, p.Start, nil
	p.seeking, p.reachesBack, p.done = r.options.From.Time != nil, false, false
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

// PartitionsInUse returns one more than the number of the last chosen partition that has records, or 0 if none has.
func (r *Replay) PartitionsInUse(ctx context.Context) (int, error) {
	// Only the partitions after the last one that the catalog knows to have records are in doubt.
	last := -1
	for i, p := range r.partitions {
		if !p.announced && r.listing.tieredEnds[p.Partition] > r.listing.topic.Partitions[p.Partition].LogStart {
			last = i
		}
	}
	for i := last + 1; i < len(r.partitions); i++ {
		p := r.partitions[i]
		if !p.announced {
			if err := r.openGroup(ctx, i); err != nil {
				return 0, err
			}
		}
		if p.End > p.Start {
			last = i
		}
	}
	if last < 0 {
		return 0, nil
	}
	return int(r.partitions[last].Partition) + 1, nil
}

// Progress returns about what part of the chosen offsets is dealt with, from 0 to 1. While Run runs, only its callback
// may call it.
func (r *Replay) Progress() float64 {
	var done, all int64
	for _, p := range r.members() {
		size := max(p.stop-p.first, 0)
		if all += size; p.done {
			done += size
		} else {
			done += min(p.next-p.first, size)
		}
	}
	ofGroup := float64(done) / float64(max(all, 1))
	return (float64(r.group.from) + ofGroup*float64(len(r.members()))) / float64(len(r.partitions))
}

// Run calls emit with the records, one partition after another, and stops at its first error. A record's slices last
// only for the call. Run goes on past offsets that are missing or damaged, and then returns an error that names them.
func (r *Replay) Run(ctx context.Context, emit func(partition int32, r record.Record) error) error {
	err := r.runGroups(ctx, emit)
	var damage []error
	for _, p := range r.partitions {
		damage = append(damage, p.damage...)
	}
	return errors.Join(append(damage, err)...)
}

func (r *Replay) runGroups(ctx context.Context, emit func(int32, record.Record) error) error {
	for stalled, moved := 0, false; ; {
		at := slices.IndexFunc(r.partitions, func(p *partition) bool { return !p.done })
		if at < 0 {
			return nil
		}
		if moved || at < r.group.from || at >= r.group.to {
			if err := r.openGroup(ctx, at); err != nil {
				return err
			}
		}
		p := r.partitions[at]
		before := p.next
		err := r.pass(ctx, emit, stalled >= maxListings)
		if moved = errors.Is(err, errMoved); moved {
			err = r.list(ctx)
		}
		if err != nil {
			return err
		}
		if stalled++; p.done || p.next > before {
			stalled = 0
		}
	}
}
