package tiering

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// A broker of the first release refuses a partition that has journal rows of the current format above its checkpoint,
// and keeps trying. During a rolling upgrade it is given such partitions, when a newer broker dies or hands them over.
// A newer broker then checkpoints those rows for it. That is safe because nobody appends to the partition meanwhile,
// and because a checkpoint counts only if it continues the log where Postgres has it.

const upgradeRetry = 250 * time.Millisecond

// helpFirstRelease checkpoints for brokers of the first release whenever partitions have moved, until ctx ends.
func (l *Log) helpFirstRelease(ctx context.Context) {
	var last *cluster.View
	// Only a move can give an older broker rows that it cannot read, so each leadership is looked at once.
	readable := map[model.Leadership]bool{}
	l.member.Follow(ctx, upgradeRetry, func(ctx context.Context, view *cluster.View) error {
		// One broker is enough: the first in the view that is not an older one.
		first := slices.IndexFunc(view.Brokers, func(b model.Broker) bool { return b.Settings != nil })
		if first >= 0 && view.Brokers[first].Session != l.member.ID() {
			last = nil
			return nil
		}
		if last != nil && last.SameTopics(view) {
			return nil
		}
		err := l.checkpointForFirstRelease(ctx, view, readable)
		if err == nil {
			last = view
		}
		return err
	})
}

// checkpointForFirstRelease returns nil once the older brokers can read all that they lead as of view. It passes over
// the leaderships in readable, and adds those that it finds to be so.
func (l *Log) checkpointForFirstRelease(
	ctx context.Context, view *cluster.View, readable map[model.Leadership]bool,
) error {
	if !slices.ContainsFunc(view.Brokers, func(b model.Broker) bool { return b.Settings == nil }) {
		return nil
	}
	unreadable, err := l.findUnreadable(ctx, readable)
	if err != nil || len(unreadable) == 0 {
		return err
	}
	var partitions []*Partition
	for _, topic := range view.Topics() {
		for _, placed := range topic.Partitions {
			if unreadable[placed.Leadership] {
				p := l.newPartition(topic, placed.Index, placed.Leadership)
				p.releasing = true // It is not this session's, so no reload may add it to the log.
				partitions = append(partitions, p)
			}
		}
	}
	if len(partitions) == 0 {
		return nil // They have moved since the view, and the next one will show it.
	}
	failed := l.loader.load(ctx, partitions)
	defer l.checkpointer.hurry()()
	err = l.checkpointer.checkpoint(ctx, func() []*Partition { return partitions }, (*Partition).isLeading)
	for _, p := range partitions {
		_, _ = p.unload(ctx) // Nothing has been appended, so it has nothing to wait for.
	}
	if err = errors.Join(append(slices.Collect(maps.Values(failed)), err)...); err != nil {
		return err
	}
	if unreadable, err = l.findUnreadable(ctx, readable); err == nil && len(unreadable) > 0 {
		err = errors.New("an older broker has partitions whose journal it cannot read")
	}
	return err
}

// findUnreadable returns the leaderships of older brokers that have rows of the current format above their checkpoints.
func (l *Log) findUnreadable(
	ctx context.Context, readable map[model.Leadership]bool,
) (map[model.Leadership]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, takeoverTimeout)
	defer cancel()
	leaderships, err := l.journal.FirstReleaseLeaderships(ctx)
	var ids []int64
	for _, leadership := range leaderships {
		if !readable[leadership] {
			ids = append(ids, leadership.ID)
		}
	}
	if len(ids) == 0 {
		return nil, err
	}
	takeover, err := l.loader.checkpoints.ReadTakeover(ctx, ids, nil)
	if err != nil {
		return nil, err
	}
	unreadable := map[model.Leadership]bool{}
	for _, row := range takeover.Journal {
		for _, r := range row.Ranges {
			if row.Format != model.FirstJournalFormat {
				unreadable[takeover.Checkpoints[r.Partition].Leadership] = true
			}
		}
	}
	for _, leadership := range leaderships {
		if c, asked := takeover.Checkpoints[leadership.ID]; asked && c.Leadership == leadership {
			readable[leadership] = !unreadable[leadership]
		}
	}
	// A partition may have moved on to a newer broker since the first query.
	maps.DeleteFunc(unreadable, func(leadership model.Leadership, _ bool) bool {
		_, isOlder := readable[leadership]
		return !isOlder
	})
	return unreadable, nil
}
