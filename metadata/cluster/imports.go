package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/varvelog/varve/metadata/model"
)

// raiseEpochs gives this broker's partitions of importing topics the leader epochs that their imports ask for. Each is
// handed over to the broker itself, so its earlier epoch ends as in any other move.
func (b *Balancer) raiseEpochs(ctx context.Context, view *View) error {
	var moves []model.Move
	for _, t := range view.Topics() {
		if !t.Import.Unfinished() {
			continue
		}
		for _, p := range t.Partitions {
			if p.Leader == b.member.ID() && p.Epoch < t.Import.MinEpoch {
				moves = append(moves, model.Move{ID: p.ID, Epoch: p.Epoch, To: p.Leader, MinEpoch: t.Import.MinEpoch})
			}
		}
	}
	return b.release(ctx, moves)
}

// hasItsEpochs reports whether no partition of a topic waits for raiseEpochs.
func hasItsEpochs(t *model.Topic) bool {
	return !t.Import.Unfinished() ||
		!slices.ContainsFunc(t.Partitions, func(p model.Partition) bool { return p.Epoch < t.Import.MinEpoch })
}

// SettleImports ends each adoption and promotion once its partitions have their new leader epochs, until ctx ends. So
// neither depends on the broker or the command that began it. The leader of a topic's first partition sees to it.
func (a *Admin) SettleImports(ctx context.Context) error {
	settle := func(i *model.Import, logs model.ImportedLogs) (*model.Import, error) { return i.Settle(logs), nil }
	a.member.Follow(ctx, balanceRetry, func(ctx context.Context, view *View) error {
		var changes []model.ImportChange
		for _, t := range view.Topics() {
			if t.Import.Changing() && t.Partitions[0].Leader == a.member.ID() && hasItsEpochs(t) {
				changes = append(changes, model.ImportChange{Topic: t.ID, Edit: settle})
			}
		}
		ctx, cancel := context.WithTimeout(ctx, moveTimeout)
		defer cancel()
		return errors.Join(a.ChangeImports(ctx, changes)...)
	})
	return nil
}

// ExcludeFirstRelease must succeed before a topic is created or adopted for an import.
func (a *Admin) ExcludeFirstRelease(ctx context.Context) error {
	return a.topics.ExcludeFirstRelease(ctx)
}

// ChangeImports changes the imports of topics.
func (a *Admin) ChangeImports(ctx context.Context, changes []model.ImportChange) []error {
	return a.refreshAfter(ctx, a.topics.ChangeImports(ctx, changes))
}

// AwaitImport returns once the topic is being neither adopted nor promoted, and has the leader epochs that its import
// asks for.
func (a *Admin) AwaitImport(ctx context.Context, id model.TopicID) error {
	return a.member.await(ctx, func(v *View) bool {
		t := v.TopicByID(id)
		return t == nil || !t.Import.Changing() && hasItsEpochs(t)
	})
}
