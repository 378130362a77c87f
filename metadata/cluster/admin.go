package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/access"
	"github.com/varvelog/varve/metadata/model"
)

// Admin changes topics, users and ACLs. When one of its methods succeeds, the member's view already shows the change,
// and other brokers follow within a poll.
//
// The methods for topics change many distinct topics together, and return an error or nil for each.
type Admin struct {
	member *Member
	topics metadata.TopicStore
	access metadata.AccessStore
}

// NewAdmin returns an Admin that refreshes the view of member.
func NewAdmin(member *Member, topics metadata.TopicStore, access metadata.AccessStore) *Admin {
	return &Admin{member: member, topics: topics, access: access}
}

const (
	// partitionsPerChange bounds what one transaction adds, unless one topic asks for more.
	partitionsPerChange = 10_000
	// deletionPoll is how often a name that is still being deleted is tried again.
	deletionPoll = 20 * time.Millisecond
)

// TopicSpec is a topic to create. The Admin chooses its Leaders.
type TopicSpec struct {
	model.NewTopic
	Partitions int
}

// CreateTopics creates topics with leaders. If a name is still being deleted, it waits for that until ctx ends.
func (a *Admin) CreateTopics(ctx context.Context, specs []TopicSpec) []error {
	errs := make([]error, len(specs))
	pending := make([]int, len(specs))
	for i := range pending {
		pending[i] = i
	}
	for {
		counts := make([]int, len(pending))
		for n, i := range pending {
			counts[n] = specs[i].Partitions
		}
		outcomes := a.withLeaders(ctx, counts, func(first int, leaders [][]model.SessionID) []error {
			topics := make([]model.NewTopic, len(leaders))
			for n := range topics {
				topics[n] = specs[pending[first+n]].NewTopic
				topics[n].Leaders = leaders[n]
			}
			return a.topics.Create(ctx, topics)
		})
		for n, i := range pending {
			errs[i] = outcomes[n]
		}
		pending = slices.DeleteFunc(pending, func(i int) bool { return !errors.Is(errs[i], model.ErrTopicDeleting) })
		if len(pending) == 0 || !wake.Sleep(ctx, deletionPoll) {
			return errs
		}
	}
}

// Growth adds partitions to a topic that still has as many as Topic shows.
type Growth struct {
	Topic *model.Topic
	Added int
}

// AddPartitions adds partitions with leaders.
func (a *Admin) AddPartitions(ctx context.Context, growths []Growth) []error {
	counts := make([]int, len(growths))
	for i, g := range growths {
		counts[i] = g.Added
	}
	return a.withLeaders(ctx, counts, func(first int, leaders [][]model.SessionID) []error {
		placed := make([]model.Growth, len(leaders))
		for n := range placed {
			topic := growths[first+n].Topic
			placed[n] = model.Growth{
				Topic: topic.ID, Current: len(topic.Partitions), Leaders: leaders[n], Epoch: topic.Import.FirstEpoch(),
			}
		}
		return a.topics.AddPartitions(ctx, placed)
	})
}

// withLeaders chooses leaders for new partitions, of which topic i gets counts[i]. It splits the topics into runs of
// about partitionsPerChange partitions, and calls change for each run, with the index of its first topic.
func (a *Admin) withLeaders(
	ctx context.Context, counts []int, change func(first int, leaders [][]model.SessionID) []error,
) (errs []error) {
	for first := 0; first < len(counts); first = len(errs) {
		if err := ctx.Err(); err != nil {
			return append(errs, slices.Repeat([]error{err}, len(counts)-first)...)
		}
		end := first + 1
		for total := counts[first]; end < len(counts) && total+counts[end] <= partitionsPerChange; end++ {
			total += counts[end]
		}
		errs = append(errs, a.refreshAfter(ctx, change(first, a.member.View().leadersFor(counts[first:end])))...)
	}
	return errs
}

// leadersFor picks leaders for new partitions, of which topic i gets counts[i], so that placement has nothing to move
// afterwards.
func (v *View) leadersFor(counts []int) [][]model.SessionID {
	sets, total := v.partitionSets(), 0
	for _, count := range counts {
		// Negative ids mark the new partitions, and give their order.
		fresh := make([]model.Leadership, count)
		for i := range fresh {
			fresh[i].ID = int64(-1 - total - i)
		}
		sets = append(sets, fresh)
		total += count
	}
	all := make([]model.SessionID, total)
	for _, move := range place(v.eligibleLeaders(), sets) {
		if move.ID < 0 {
			all[-1-move.ID] = move.To
		}
	}
	leaders := make([][]model.SessionID, len(counts))
	for i, count := range counts {
		leaders[i], all = all[:count], all[count:]
	}
	return leaders
}

// refreshAfter reads the view after a change. If it cannot, the topics that were changed get that error.
func (a *Admin) refreshAfter(ctx context.Context, errs []error) []error {
	if len(errs) == 0 {
		return nil
	}
	_, err := a.member.Refresh(ctx)
	for i := range errs {
		errs[i] = cmp.Or(errs[i], err)
	}
	return errs
}

// AlterTopics changes topics' settings. A topic that loses its override of retention.ms takes defaultRetentionMs.
func (a *Admin) AlterTopics(ctx context.Context, changes []model.SettingsChange, defaultRetentionMs int64) []error {
	return a.refreshAfter(ctx, a.topics.AlterSettings(ctx, changes, defaultRetentionMs))
}

// SetReplicationFactors gives each topic its factor.
func (a *Admin) SetReplicationFactors(ctx context.Context, topics []model.TopicID, factors []int16) []error {
	return a.refreshAfter(ctx, a.topics.SetReplicationFactors(ctx, topics, factors))
}

// DeleteTopics deletes topics, and waits until ctx ends for their leaders to stop accepting records.
func (a *Admin) DeleteTopics(ctx context.Context, topics []model.TopicID) []error {
	errs := a.refreshAfter(ctx, a.topics.Delete(ctx, topics))
	for i, id := range topics {
		if errs[i] == nil {
			errs[i] = a.member.await(ctx, func(v *View) bool { return v.byID[id] == nil || !v.hasLeader(v.byID[id]) })
		}
	}
	return errs
}

// ChangeAccess makes the change of users, ACLs or quotas that decide returns for their current state.
func (a *Admin) ChangeAccess(ctx context.Context, decide func(*access.Policy) model.AccessChange) error {
	if err := a.access.Change(ctx, decide); err != nil {
		return err
	}
	_, err := a.member.Refresh(ctx)
	return err
}
