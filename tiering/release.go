package tiering

import (
	"context"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

const (
	// After this long, a release goes ahead without the rest of its checkpoint. So that little is uploaded in vain, it
	// begins no upload after half of that time, and none of a segment that is too large for the other half.
	releaseCheckpointTimeout = 10 * time.Second
	maxReleaseSegmentBytes   = 512 << 20

	releaseUploadTimeout = 2 * time.Second
	handoverTimeout      = 2 * time.Second
)

// Release stops leading the partitions, and returns nil once they may be given to another broker. It first checkpoints
// them while they still serve, so that the next leader has little to fetch. It implements cluster.Releaser.
func (l *Log) Release(ctx context.Context, leaderships []model.Leadership) error {
	partitions := l.beginRelease(leaderships)
	isDeleted := func(p *Partition) bool { return l.member.View().TopicByID(p.topicID) == nil }
	if live := slices.DeleteFunc(slices.Clone(partitions), isDeleted); len(live) > 0 && !l.bucketState.Failing() {
		l.checkpointForRelease(ctx, live)
	}
	return l.finishRelease(ctx, partitions)
}

// checkpointForRelease stores as much of the partitions as it can in time. The rest is still in the journal.
func (l *Log) checkpointForRelease(ctx context.Context, partitions []*Partition) {
	ctx, cancel := context.WithTimeout(ctx, releaseCheckpointTimeout)
	defer cancel()
	defer l.checkpointer.hurry()()
	began := time.Now()
	inTime := func(p *Partition) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return time.Since(began) < releaseCheckpointTimeout/2 && p.untieredBytes() <= maxReleaseSegmentBytes
	}
	_ = l.checkpointer.checkpoint(ctx, func() []*Partition { return partitions }, inTime)
}

// Shutdown checkpoints and releases every partition, for a broker that has nobody to hand them to. Unlike Release, it
// fails if the checkpoint does. The caller must have stopped appending.
func (l *Log) Shutdown(ctx context.Context) error {
	if err := l.receiver.AwaitUploads(ctx); err != nil {
		return err
	}
	for _, p := range l.all() {
		if err := p.awaitCommits(ctx); err != nil {
			return err
		}
	}
	if err := l.Checkpoint(ctx); err != nil {
		return err
	}
	var leaderships []model.Leadership
	for _, p := range l.all() {
		leaderships = append(leaderships, p.leadership)
	}
	if err := l.finishRelease(ctx, l.beginRelease(leaderships)); err != nil {
		return err
	}
	// Older brokers may have been handed partitions, and there may be no other broker left to help them.
	return l.checkpointForFirstRelease(ctx, l.member.View(), map[model.Leadership]bool{})
}

// beginRelease finds the partitions, and marks them so that no reload replaces them.
func (l *Log) beginRelease(leaderships []model.Leadership) []*Partition {
	l.applyView()
	l.mu.Lock()
	defer l.mu.Unlock()
	var partitions []*Partition
	for _, leadership := range leaderships {
		if p := l.partitions[leadership.ID]; p != nil && p.leadership == leadership {
			p.releasing = true
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// finishRelease stops the partitions, waits for their commits, and records for the next leader where each log ends.
func (l *Log) finishRelease(ctx context.Context, partitions []*Partition) error {
	if len(partitions) == 0 {
		return nil
	}
	for _, p := range partitions {
		p.refusesBatches.Store(true)
	}
	// A batch whose upload takes longer is refused, and its client sends it to the next leader.
	uploadCtx, cancelUploads := context.WithTimeout(ctx, releaseUploadTimeout)
	defer cancelUploads()
	_ = l.receiver.AwaitUploads(uploadCtx)
	for _, p := range partitions {
		p.stop()
	}
	var handovers []model.Handover
	for _, p := range partitions {
		handover, err := p.unload(ctx)
		if err != nil {
			return err
		}
		// A partition that never loaded does not know its end. To call it empty would make the next leader skip its
		// journal.
		if handover.LogEndOffset > 0 {
			handovers = append(handovers, handover)
		}
	}
	l.mu.Lock()
	for _, p := range partitions {
		p.released = true
	}
	l.appliedView = nil
	l.mu.Unlock()

	// A takeover is correct without the handovers, so a failure to record them does not fail the release.
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	if err := l.leaders.RecordHandovers(ctx, handovers); err != nil {
		l.member.Postgres.Failed(err)
	}
	return nil
}
