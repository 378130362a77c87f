package tiering

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/varvelog/varve/base/memory"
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
	"github.com/varvelog/varve/tiering/checkpoint"
	"github.com/varvelog/varve/tiering/cold"
	"github.com/varvelog/varve/tiering/hot"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

// A call that returns one of these errors has stored nothing.
var (
	ErrNotLeader  = journal.ErrNotLeader
	ErrOutOfRange = errors.New("the offset is outside the log")
	ErrBacklogged = errors.New("the broker has no room for more records until earlier ones are stored")
)

// defaultGetTimeout is longer than nearly all GETs take, since the bytes that follow it cross zones.
const defaultGetTimeout = 2 * time.Second

// ErrSlow means that the bucket has not answered within Settings.GetTimeout.
var ErrSlow = cold.ErrSlow

// Settings are what an operator can set for the log.
type Settings struct {
	// CheckpointInterval is how long a committed record waits, at most, for a checkpoint to begin.
	CheckpointInterval time.Duration
	// InlineRate is how many bytes of records the whole cluster may put in Postgres each second.
	InlineRate int64
	// JournalBuckets are the URLs of the stores that journal objects go to. With none, they go to the main bucket.
	JournalBuckets []string
	// DiskBytes bounds the hot files.
	DiskBytes int64
	// CacheBytes bounds the memory for blocks read from the bucket.
	CacheBytes int64
	// GetTimeout is how long a fetch across zones waits for a GET, before it asks the leader for the bytes. Zero
	// means the default.
	GetTimeout time.Duration
	// BufferBytes bounds the memory for batches that have not committed.
	BufferBytes int64
	// ProducerBytes bounds the memory for the state of producers.
	ProducerBytes int64
}

// Config is what a Log needs. New hands each part its share of it.
type Config struct {
	Settings
	Member  *cluster.Member
	Bucket  bucket.Bucket
	Keys    *segment.Keys
	Folder  *hot.Folder
	Catalog *catalog.Writer
	Binding *binding.Checker
	Logger  *slog.Logger
	Metrics *metrics.Set

	Journal     metadata.JournalStore
	Checkpoints metadata.CheckpointStore
	Segments    metadata.SegmentStore
	Garbage     metadata.GarbageStore
	Leaders     metadata.LeaderStore
}

// Log keeps track of which partitions one session leads, and runs the parts that those partitions share.
type Log struct {
	member      *cluster.Member
	leaders     metadata.LeaderStore
	epochs      metadata.CheckpointStore
	journal     metadata.JournalStore
	bucketState *outage.Reporter
	logger      *slog.Logger
	metrics     *metrics.Set

	receiver       *journal.Receiver
	writer         *journal.Writer
	hot            *hot.Store
	cold           *cold.Reader
	journalCache   *cold.Journal
	getTimeout     time.Duration
	planFailures   rate.Sometimes
	backlog        *backlog
	producerMemory *producerMemory
	checkpointer   *checkpointer
	loader         *loader
	// promoted is notified when a partition has imported transactions to abort.
	promoted wake.Signal

	mu         sync.RWMutex
	partitions map[int64]*Partition
	// appliedView is the view of the cluster that partitions reflects, or nil if the next view must be applied anyway.
	appliedView *cluster.View
}

// New returns a log that commits nothing until Run, which its owner must call.
func New(c Config) *Log {
	l := &Log{
		member:         c.Member,
		leaders:        c.Leaders,
		epochs:         c.Checkpoints,
		journal:        c.Journal,
		bucketState:    outage.NewReporter(c.Logger, "bucket"),
		logger:         c.Logger,
		metrics:        c.Metrics,
		hot:            hot.NewStore(c.Folder, c.DiskBytes, outage.NewReporter(c.Logger, "local disk")),
		cold:           cold.NewReader(c.Segments, c.Bucket, c.CacheBytes, c.Metrics.Log),
		planFailures:   rate.Sometimes{Interval: 30 * time.Second},
		producerMemory: &producerMemory{budget: c.ProducerBytes},
		partitions:     map[int64]*Partition{},
		promoted:       wake.NewSignal(),
	}
	l.getTimeout = cmp.Or(c.GetTimeout, defaultGetTimeout)
	l.journalCache = cold.NewJournal(c.Bucket, c.CacheBytes/memory.CachePerJournalCache, l.getTimeout)
	l.backlog = newBacklog(l.hot, c.DiskBytes)
	l.writer = journal.NewWriter(journal.WriterConfig{
		Journal: c.Journal, PostgresState: c.Member.Postgres, Hot: l.hot, Metrics: c.Metrics.Log,
		ReadObject: l.journalCache.Read, Bucket: c.Bucket,
		CommittedInline: func(bytes int64) { l.receiver.ChargeCommit(bytes) },
	})
	l.receiver = journal.NewReceiver(journal.ReceiverConfig{
		Journal: c.Journal, PostgresState: c.Member.Postgres, Metrics: c.Metrics.Log, Sequenced: l.writer.Wake,
		Bucket: l.journalCache.Uploads(), BucketState: l.bucketState,
		HasJournalBucket: len(c.JournalBuckets) > 0, Keys: c.Keys,
		InlineRate: c.InlineRate, ShareInlineRate: c.Member.ShareInlineRate,
		// The whole buffer must fit on the disk, beside the backlog.
		BufferBytes: min(c.BufferBytes, c.DiskBytes/4),
	})
	l.checkpointer = &checkpointer{
		writer: checkpoint.Writer{
			Checkpoints: c.Checkpoints, Garbage: c.Garbage, PostgresState: c.Member.Postgres,
			Segments: segment.Writer{Bucket: c.Bucket, Keys: c.Keys}, BucketState: l.bucketState,
			Catalog: c.Catalog, Binding: c.Binding, Trim: l.trimJournal,
		},
		partitions: l.all,
		backlog:    l.backlog,
		interval:   c.CheckpointInterval,
		metrics:    c.Metrics.Log,
		turn:       make(chan struct{}, 1),
	}
	l.loader = &loader{
		checkpoints:    c.Checkpoints,
		replayer:       journal.NewReplayer(c.Journal, c.Bucket, l.hot),
		backlog:        l.backlog,
		producerMemory: l.producerMemory,
		logger:         c.Logger,
		tasks:          tasks.NewGroup(),
	}
	return l
}

// Run leads the partitions that the cluster gives to the session. It returns nil when ctx ends, and an error if the
// session is fenced or the bucket is not the database's. Either way it drops all its state, without a checkpoint.
func (l *Log) Run(ctx context.Context) error {
	g, running := errgroup.WithContext(ctx)
	g.Go(func() error { return l.writer.Run(running) })
	g.Go(func() error { l.receiver.Run(running); return nil })
	g.Go(func() error { l.helpFirstRelease(running); return nil })
	g.Go(func() error { l.abortImportedTransactions(running); return nil })
	g.Go(func() error { return l.checkpointer.run(running) })
	g.Go(func() error { return l.producerMemory.run(running, l.all, l.logger) })
	g.Go(func() error {
		l.member.Follow(running, 0, func(context.Context, *cluster.View) error { l.applyView(); return nil })
		return nil
	})
	err := g.Wait()
	l.loader.tasks.Stop()
	for _, p := range l.all() {
		p.stop()
	}
	l.cold.Close()
	l.journalCache.Close()
	l.hot.Close()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// trimJournal deletes the journal rows that checkpoints have made needless, and the objects that they pointed at.
func (l *Log) trimJournal(ctx context.Context) error {
	if err := l.journal.Trim(ctx); err != nil {
		return err
	}
	if err := l.journal.CollectObjects(ctx, l.receiver.FinishedBelow()); err != nil {
		return err
	}
	return l.journal.StopAdmittingFirstRelease(ctx)
}

// applyView starts to load the partitions that the latest view of the cluster gives to the session, and forgets the
// released ones that have moved on.
func (l *Log) applyView() {
	l.mu.Lock()
	defer l.mu.Unlock()
	view := l.member.View()
	if view == l.appliedView {
		return
	}
	l.appliedView = view
	// A released partition stays in the map until the view shows its move. Otherwise it would be loaded again.
	maps.DeleteFunc(l.partitions, func(_ int64, p *Partition) bool {
		topic := view.TopicByID(p.topicID)
		return p.released && (topic == nil || topic.Partitions[p.index].Epoch != p.leadership.Epoch)
	})
	l.metrics.Topics.Retain(func(name string) bool { return view.Topic(name) != nil })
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
				if placed.Epoch > topic.Import.FirstEpoch() {
					l.metrics.Sessions.LeaderMoves.Inc()
				}
			}
			if p.topic.Swap(topic) != topic && topic.Import != nil {
				p.mu.Lock()
				p.followImport()
				p.mu.Unlock()
			}
		}
	}
	l.loader.start(gained)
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

// Partition returns a partition that the session leads. If it is still being loaded, it waits until the deadline.
func (l *Log) Partition(ctx context.Context, topic *model.Topic, index int32, deadline time.Time) (*Partition, error) {
	placed := topic.Partitions[index]
	if placed.Leader != l.member.ID() || !l.member.Leased() {
		return nil, ErrNotLeader
	}
	p := l.find(placed.ID)
	if p == nil || p.topic.Load() != topic {
		l.applyView()
		p = l.find(placed.ID)
	}
	if p == nil || p.leadership != placed.Leadership {
		return nil, ErrNotLeader
	}
	if _, err := p.Bounds(); err == nil {
		return p, nil
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return p, p.awaitLoaded(ctx)
}

// AwaitLoaded returns once each of the session's partitions has been loaded, or has failed to load once.
func (l *Log) AwaitLoaded(ctx context.Context) error {
	l.applyView()
	for _, p := range l.all() {
		_ = p.awaitLoaded(ctx)
	}
	return ctx.Err()
}

// Confirm asks Postgres whether the session is still a leader, since it may have been fenced without knowing. After a
// success, any partition that still answers was led here at some time since the call began. Its bounds therefore cover
// every record that was acknowledged before the call.
func (l *Log) Confirm(ctx context.Context) error {
	if _, err := l.member.Refresh(ctx); err != nil {
		return errors.Join(ErrNotLeader, err)
	}
	// Most views differ only in their leases, which is no reason to walk over all the partitions.
	l.mu.RLock()
	same := l.appliedView != nil && l.appliedView.SameTopics(l.member.View())
	l.mu.RUnlock()
	if !same {
		l.applyView()
	}
	return nil
}

// Busy reports whether clients are writing heavily or reading from the bucket, so that background jobs can slow down.
func (l *Log) Busy() bool { return l.backlog.fullness() >= checkpointAt/4 || l.cold.Replaying() }

// State describes the session's partitions for the metrics. It reads only memory.
func (l *Log) State() metrics.LogState {
	state := metrics.LogState{UncheckpointedBytes: l.hot.Pinned().Bytes, Backlog: l.backlog.fullness()}
	for _, p := range l.all() {
		p.mu.Lock()
		switch p.phase {
		case leading:
			state.Serving++
			if p.untiered > 0 {
				state.UncheckpointedAge = max(state.UncheckpointedAge, time.Since(p.untieredSince))
			}
		case loadFailed:
			state.Stopped++
		case loading:
			state.Loading++
		case stopped:
		}
		p.mu.Unlock()
	}
	return state
}
