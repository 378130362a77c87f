// Package tiering is the log: the partitions that one session leads, on their
// way from the journal through hot segments into the bucket.
//
// Lock order: Log.mu, Partition.mu, then the journal's or the hot store's.
package tiering

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/outage"
	"github.com/varvelog/varve/base/tasks"
	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
	"github.com/varvelog/varve/tiering/catalog"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

// Refusals. None of them stores anything.
var (
	ErrNotLeader  = errors.New("this broker does not lead the partition")
	ErrOutOfRange = errors.New("the offset is outside the log")
	ErrBacklogged = errors.New("the broker has no room for more records until earlier ones are stored")
)

// Settings are the log's budgets.
type Settings struct {
	CheckpointInterval time.Duration
	// InlineRate is the cluster's budget for record bytes in Postgres, each second.
	InlineRate int64
	// DiskBytes bounds the hot files.
	DiskBytes int64
	// CacheBytes bounds the memory for blocks read from the bucket.
	CacheBytes int64
	// BufferBytes bounds the memory for batches that have not committed.
	BufferBytes int64
	// ProducerBytes bounds the memory for the state of producers. It is DefaultProducerBytes if left at 0.
	ProducerBytes int64
}

// Config is what a Log needs.
type Config struct {
	Settings
	Member  *cluster.Member
	Bucket  bucket.Bucket
	Keys    *segment.Keys
	Folder  *hot.Folder
	Logger  *slog.Logger
	Metrics *metrics.Set
	Catalog *catalog.Writer
	Binding *binding.Checker

	Journal     metadata.JournalStore
	Checkpoints metadata.CheckpointStore
	Segments    metadata.SegmentStore
	Garbage     metadata.GarbageStore
	Leaders     metadata.LeaderStore
}

// Log is the partitions of one session.
type Log struct {
	config      Config
	member      *cluster.Member
	bucketState *outage.Reporter
	hot         *hot.Store
	cold        *cold.Reader
	journal     *journal.Writer
	loads       *tasks.Group
	checkpoints checkpointState

	producerMemory producerMemory

	mu         sync.RWMutex
	partitions map[int64]*Partition
	followed   *cluster.View
}

// New returns a log that commits nothing until Run, which its owner must call.
func New(config Config) *Log {
	l := &Log{
		config:      config,
		member:      config.Member,
		bucketState: outage.NewReporter(config.Logger, "bucket"),
		hot:         hot.NewStore(config.Folder, config.DiskBytes, outage.NewReporter(config.Logger, "local disk")),
		cold:        cold.NewReader(config.Member.Session().Segments, config.Bucket, config.CacheBytes, config.Metrics.Log),
		loads:       tasks.NewGroup(),
		checkpoints: checkpointState{turn: make(chan struct{}, 1), wake: wake.NewSignal()},
		partitions:  map[int64]*Partition{},
	}
	l.journal = journal.NewWriter(journal.Config{
		Member: config.Member, Bucket: config.Bucket, BucketState: l.bucketState, Keys: config.Keys, Hot: l.hot,
		InlineRate: config.InlineRate, Metrics: config.Metrics.Log,
		// All that is buffered goes to the disk, on top of a backlog of up to half of it.
		BufferBytes: min(config.BufferBytes, config.DiskBytes/4),
	})
	return l
}

// Run leads the partitions that the view gives to the session, until ctx ends
// or the session must. It then drops all its state, without a checkpoint.
func (l *Log) Run(ctx context.Context) error {
	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return l.journal.Run(running) })
	g.Go(func() error { return l.checkpointLoop(running) })
	g.Go(func() error { return l.forgetLoop(running) })
	g.Go(func() error {
		for {
			_, changed := l.member.Watch()
			l.follow()
			select {
			case <-changed:
			case <-running.Done():
				return nil
			}
		}
	})
	err := g.Wait()
	l.loads.Stop()
	for _, p := range l.all() {
		p.stop()
	}
	l.cold.Close()
	l.hot.Close()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// follow starts to load the partitions that the latest view has given to the
// session, and forgets those that have moved on.
func (l *Log) follow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	view := l.member.View()
	if view == l.followed {
		return
	}
	l.followed = view
	// A released partition stays until then, so that it is not loaded again.
	maps.DeleteFunc(l.partitions, func(_ int64, p *Partition) bool {
		topic := view.TopicByID(p.topicID)
		return p.released && (topic == nil || topic.Partitions[p.index].Epoch != p.seat.Epoch)
	})
	l.config.Metrics.Topics.Retain(func(name string) bool { return view.Topic(name) != nil })
	var gained []*Partition
	for _, topic := range view.Topics() {
		for _, placed := range topic.Partitions {
			if placed.Leader != l.member.ID() {
				continue
			}
			p := l.partitions[placed.ID]
			if p == nil {
				p = l.newPartition(topic, placed.Index, placed.Leadership)
				l.partitions[placed.ID] = p
				gained = append(gained, p)
				if placed.Epoch > 0 {
					l.config.Metrics.Sessions.LeaderMoves.Inc()
				}
			}
			p.topic.Store(topic)
		}
	}
	l.startLoading(gained)
}

func (l *Log) all() []*Partition {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Values(l.partitions))
}

func (l *Log) find(id int64) *Partition {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.partitions[id]
}

// Partition returns a partition that the session leads, waiting until the
// deadline if it is still being loaded.
func (l *Log) Partition(ctx context.Context, topic *model.Topic, index int32, deadline time.Time) (*Partition, error) {
	placed := topic.Partitions[index]
	if placed.Leader != l.member.ID() || !l.member.Leased() {
		return nil, ErrNotLeader
	}
	p := l.find(placed.ID)
	if p == nil || p.topic.Load() != topic {
		l.follow()
		p = l.find(placed.ID)
	}
	if p == nil || p.seat != placed.Leadership {
		return nil, ErrNotLeader
	}
	if _, err := p.Bounds(); err == nil {
		return p, nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return p, p.awaitLoaded(ctx)
}

// AwaitLoaded returns once each partition that the view gives to the session
// has been loaded, or has failed to load once.
func (l *Log) AwaitLoaded(ctx context.Context) error {
	l.follow()
	for _, p := range l.all() {
		_ = p.awaitLoaded(ctx)
	}
	return ctx.Err()
}

// Confirm is the ownership check. Once it succeeds, a partition that still
// answers was this session's at some time after the call began, so its bounds
// cover every record acknowledged before then.
func (l *Log) Confirm(ctx context.Context) error {
	if _, err := l.member.Refresh(ctx); err != nil {
		return errors.Join(ErrNotLeader, err)
	}
	l.followIfChanged()
	return nil
}

// followIfChanged spares the walk over all partitions when only leases differ.
func (l *Log) followIfChanged() {
	l.mu.RLock()
	same := l.followed != nil && l.followed.SameTopics(l.member.View())
	l.mu.RUnlock()
	if !same {
		l.follow()
	}
}
