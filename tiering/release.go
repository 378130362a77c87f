package tiering

import (
	"context"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

const (
	// A slow bucket skips the checkpoint, not the release.
	releaseCheckpointTimeout = 10 * time.Second
	handoverTimeout          = 2 * time.Second
)

// Release implements cluster.Releaser. It checkpoints while the partitions still
// serve, so that the next leader has little to replay.
func (l *Log) Release(ctx context.Context, seats []model.Leadership) error {
	partitions := l.markLeaving(seats)
	live := slices.DeleteFunc(slices.Clone(partitions), func(p *Partition) bool { return l.member.View().TopicByID(p.topicID) == nil })
	if len(live) > 0 && !l.bucketState.Failing() {
		checkpointCtx, cancel := context.WithTimeout(ctx, releaseCheckpointTimeout)
		// The journal covers whatever this leaves out.
		_ = l.checkpoint(checkpointCtx, func() []*Partition { return live })
		cancel()
	}
	return l.letGo(ctx, partitions)
}

// Shutdown stops every partition and checkpoints it, for a broker that has
// nobody to hand over to. No appends may be arriving.
func (l *Log) Shutdown(ctx context.Context) error {
	for _, p := range l.all() {
		p.mu.Lock()
		last := p.lastFlush
		p.mu.Unlock()
		if last != nil {
			l.Flush()
			if err := last.Wait(ctx); err != nil {
				return err
			}
		}
	}
	if err := l.Checkpoint(ctx); err != nil {
		return err
	}
	var seats []model.Leadership
	for _, p := range l.all() {
		seats = append(seats, p.seat)
	}
	return l.letGo(ctx, l.markLeaving(seats))
}

func (l *Log) markLeaving(seats []model.Leadership) []*Partition {
	l.follow()
	l.mu.Lock()
	defer l.mu.Unlock()
	var partitions []*Partition
	for _, seat := range seats {
		if p := l.partitions[seat.ID]; p != nil && p.seat == seat {
			p.leaving = true
			partitions = append(partitions, p)
		}
	}
	return partitions
}

func (l *Log) letGo(ctx context.Context, partitions []*Partition) error {
	if len(partitions) == 0 {
		return nil
	}
	for _, p := range partitions {
		p.stop()
	}
	handovers := make([]model.Handover, len(partitions))
	for i, p := range partitions {
		var err error
		if handovers[i], err = p.drain(ctx); err != nil {
			return err
		}
	}
	// A partition that never loaded does not know its end. Calling it empty would
	// have the next leader skip its journal.
	handovers = slices.DeleteFunc(handovers, func(h model.Handover) bool { return h.LogEndOffset == 0 })
	l.mu.Lock()
	for _, p := range partitions {
		p.released = true
	}
	l.followed = nil
	l.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	if err := l.config.Leaders.RecordHandovers(ctx, handovers); err != nil {
		l.member.Postgres.Failed(err)
	}
	return nil
}
