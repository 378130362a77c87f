package consumer

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"

	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/group/assignor"
)

// TopicSet lists the topics that exist. It is never changed: a group looks at the topics again only when it is given
// another TopicSet.
type TopicSet struct {
	Topics map[string]assignor.Topic
}

// A pattern is compiled and matched once for all the members that use it.
type pattern struct {
	expr      *regexp.Regexp
	matchedIn *TopicSet
	names     []string
}

func (g *Group) compile(source string) error {
	if source == "" || g.patterns[source] != nil {
		return nil
	}
	expr, err := group.CompilePattern(source)
	if err != nil {
		return err
	}
	g.patterns[source] = &pattern{expr: expr}
	return nil
}

// match returns the topics whose whole name the pattern matches.
func (p *pattern) match(topicSet *TopicSet) []string {
	if p.matchedIn != topicSet {
		p.matchedIn, p.names = topicSet, nil
		for name := range topicSet.Topics {
			if at := p.expr.FindStringIndex(name); at != nil && at[0] == 0 && at[1] == len(name) {
				p.names = append(p.names, name)
			}
		}
	}
	return p.names
}

// subscription returns the sorted names that the member subscribes to, by name or by pattern.
func (g *Group) subscription(m *member, topicSet *TopicSet) []string {
	if m.pattern == "" {
		return m.topicNames
	}
	names := slices.Concat(m.topicNames, g.patterns[m.pattern].match(topicSet))
	slices.Sort(names)
	return slices.Compact(names)
}

// Subscriptions returns the names of the topics that the members consume.
func (g *Group) Subscriptions(topicSet *TopicSet) map[string]bool {
	names := map[string]bool{}
	for _, m := range g.members {
		for _, name := range g.subscription(m, topicSet) {
			names[name] = true
		}
	}
	return names
}

// retarget computes a new target, in a new epoch, if members or their topics have changed.
func (g *Group) retarget(topicSet *TopicSet) {
	if !g.outdated && topicSet == g.topicSet {
		return
	}
	g.topicSet = topicSet
	digest := digestTopics(g.Subscriptions(topicSet), topicSet)
	if !g.outdated && digest == g.topicsDigest {
		return
	}
	members := g.sortedMembers()
	input := make([]assignor.Member, len(members))
	inUse := map[string]bool{}
	for i, m := range members {
		inUse[m.pattern] = true
		input[i].Current = m.target
		for _, name := range g.subscription(m, topicSet) {
			if topic, ok := topicSet.Topics[name]; ok {
				input[i].Topics = append(input[i].Topics, topic)
			}
		}
	}
	maps.DeleteFunc(g.patterns, func(source string, _ *pattern) bool { return !inUse[source] })
	g.assignor = electAssignor(members)
	for i, share := range assignor.Named(g.assignor)(input) {
		members[i].target = share
	}
	g.epoch++
	g.topicsDigest, g.outdated = digest, false
	g.revision++
}

func digestTopics(names map[string]bool, topicSet *TopicSet) uint64 {
	digest := fnv.New64a()
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if topic, ok := topicSet.Topics[name]; ok {
			digest.Write(binary.BigEndian.AppendUint32(topic.ID[:], uint32(topic.Partitions)))
		}
	}
	return digest.Sum64()
}

// electAssignor returns the assignor that most members ask for.
func electAssignor(members []*member) string {
	votes := map[string]int{}
	winner := assignor.Default
	for _, m := range members {
		if m.assignor == "" {
			continue
		}
		if votes[m.assignor]++; votes[m.assignor] > votes[winner] {
			winner = m.assignor
		}
	}
	return winner
}
