package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
)

// groupsAtOnce is how many groups are read or written side by side.
const groupsAtOnce = 8

// commits is a group's offsets.
type commits = map[model.TopicPartition]client.Commit

// group is a consumer group that has offsets at the source in some of the partitions asked about.
type group struct {
	name string
	// source has only those partitions.
	source, here commits
}

// moves returns the offsets to store here: the source's, but no further than the copy has come. An offset never moves
// back, since it may be the progress of a consumer here.
func (g *group) moves(ends map[model.TopicPartition]int64) commits {
	moves := commits{}
	for p, commit := range g.source {
		if commit.Offset > ends[p] {
			commit = client.Commit{Offset: ends[p]}
		}
		here, has := g.here[p]
		lacksMetadata := here == client.Commit{Offset: commit.Offset} && commit.Metadata != ""
		if !has || here.Offset < commit.Offset || lacksMetadata {
			moves[p] = commit
		}
	}
	return moves
}

// ahead names the partitions in which the group is further here than at the source.
func (g *group) ahead() (names []string) {
	for p, commit := range g.source {
		if g.here[p].Offset > commit.Offset {
			names = append(names, nameOf(p))
		}
	}
	slices.Sort(names)
	return names
}

// eachGroup calls visit, concurrently, with each group that has offsets at the source in some of the partitions, and
// returns those groups. An error with one group does not hold up the others. With stable, it waits for offsets that a
// transaction is committing.
//
// Only groups that the source lists are asked about. To look for any other would make a Kafka that has never had a
// group create __consumer_offsets.
func eachGroup[V any](
	ctx context.Context, im *Importer, partitions map[model.TopicPartition]V, stable bool, visit func(*group) error,
) (groups []*group, err error) {
	if im.SkipGroups || len(partitions) == 0 {
		return nil, nil
	}
	listed, err := im.source.ListGroups(ctx)
	if err != nil {
		return nil, atSource(err)
	}
	var mu sync.Mutex
	var calls errgroup.Group
	calls.SetLimit(groupsAtOnce)
	for _, summary := range listed {
		if summary.Type == "share" {
			im.noteOnce(fmt.Sprintf("Not copied: the share group %s.", client.Printable(summary.Name)))
			continue
		}
		calls.Go(func() (err error) {
			g := &group{name: summary.Name}
			defer func() { err = wrap(fmt.Sprintf("group %q", g.name), err) }()
			if g.source, err = im.source.Commits(ctx, g.name, stable); err != nil {
				return atSource(err)
			}
			maps.DeleteFunc(g.source, func(p model.TopicPartition, _ client.Commit) bool {
				_, wanted := partitions[p]
				return !wanted
			})
			if len(g.source) == 0 {
				return nil
			}
			if g.here, err = im.here.Commits(ctx, g.name, false); err != nil {
				return atVarve(err)
			}
			mu.Lock()
			groups = append(groups, g)
			mu.Unlock()
			return visit(g)
		})
	}
	err = calls.Wait()
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.name, b.name) })
	return groups, err
}

// copyGroups copies the groups' offsets in the partitions of ends, which says where their copies end.
func (im *Importer) copyGroups(
	ctx context.Context, ends map[model.TopicPartition]int64, stable bool,
) ([]*group, error) {
	return eachGroup(ctx, im, ends, stable, func(g *group) error {
		moves := g.moves(ends)
		if len(moves) == 0 {
			return nil
		}
		err := im.here.SetCommits(ctx, g.name, moves)
		if errors.Is(err, client.ErrHasMembers) {
			im.noteOnce(fmt.Sprintf("Not copied: the offsets of the group %s, for as long as it has members here.",
				client.Printable(g.name)))
			return nil
		}
		return atVarve(err)
	})
}
