package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/client"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// perRequest is how many topics one request to begin or to promote names.
const perRequest = 250

// followed is a topic that the copier has begun. It never changes: a survey replaces it.
type followed struct {
	// id is the topic's id here.
	id [16]byte
	// begun is what the brokers were last told of the source.
	begun    importapi.BeginTopic
	settings map[string]string
	config   topicconfig.Config
}

// purged reports whether this is a repartition topic of Kafka Streams. The application deletes its records as soon as
// it has processed them, which may be before any copy can read them, and nothing needs them afterwards.
func (f *followed) purged() bool {
	return strings.HasSuffix(f.begun.Topic, "-repartition") && f.config.RetentionMs < 0 && f.config.RetentionBytes < 0
}

func (c *copier) surveyIfDue(ctx context.Context) error {
	c.mu.Lock()
	due := c.stale || time.Since(c.surveyedAt) >= surveyEvery
	c.stale = false
	c.mu.Unlock()
	if !due {
		return nil
	}
	err := c.followTopics(ctx)
	c.surveyedAt = time.Now()
	return err
}

// followTopics brings the topics here up to date with the source's, and the copier's partitions with those.
func (c *copier) followTopics(ctx context.Context) error {
	s, err := c.survey(ctx, c.selection)
	if err != nil {
		return err
	}
	for _, t := range s.topics {
		// A topic that is deleted here after its promotion must not be imported again.
		c.promoted[t.name] = c.promoted[t.name] || t.promoted()
	}
	s.topics = filter(s.topics, func(t *topic) bool { return !c.promoted[t.name] })
	settings, err := c.currentSettings(ctx, s)
	if err != nil {
		return err
	}
	next, pending := map[string]*followed{}, error(nil)
	var changed []*topic
	for _, t := range filter(s.topics, (*topic).copyable) {
		if refused := settings.refused[t.name]; refused != nil && client.Transient(refused) {
			pending = atSource(refused)
			continue
		} else if refused != nil {
			t.problem = unreadableSettings(refused)
			continue
		}
		f := follow(t, s.source.ClusterID, settings.values[t.name])
		if was := c.topics[t.name]; was == nil || was.id != f.id || !reflect.DeepEqual(was.begun, f.begun) {
			changed = append(changed, t)
		}
		next[t.name] = f
	}
	if err := c.begin(ctx, changed, next); err != nil {
		return err
	}
	if len(changed) > 0 {
		if s.here, err = c.here.Layout(ctx); err != nil {
			return atVarve(err)
		}
	}
	resumed, err := c.updateStops(ctx, s.topics)
	if err != nil {
		return err
	}
	c.install(s, next, resumed)
	for _, t := range s.topics {
		if t.problem == "" && t.here.State == importapi.Adopting {
			pending = fmt.Errorf("%s: %w", t.name, errAdopting)
		}
	}
	return pending
}

// currentSettings returns the settings of the topics that can be copied. It reads those of new topics, and from time to
// time all. ACLs are copied on both occasions, so that one which denies is here before the records that it hides.
func (c *copier) currentSettings(ctx context.Context, s survey) (sourceSettings, error) {
	all := time.Since(c.settingsAt) >= settingsEvery
	unread := filter(s.topics, func(t *topic) bool { return t.copyable() && (all || c.topics[t.name] == nil) })
	if len(unread) > 0 {
		if err := c.copyAccess(ctx, s); err != nil {
			return sourceSettings{}, err
		}
	}
	read, err := c.readSettings(ctx, namesOf(unread))
	if err != nil {
		return read, err
	}
	if c.noteOnce(read.notes...); all {
		c.settingsAt = time.Now()
	}
	for name, f := range c.topics {
		if read.values[name] == nil {
			read.values[name] = f.settings
		}
	}
	return read, nil
}

func follow(t *topic, cluster string, settings map[string]string) *followed {
	begun := importapi.BeginTopic{
		Topic: t.name, Source: importapi.Source{ClusterID: cluster, TopicID: t.source.ID},
		Partitions: int32(len(t.source.Leaders)), ReplicationFactor: int16(max(t.source.Replicas, 1)), LeaderEpoch: -1,
	}
	for _, leader := range t.source.Leaders {
		begun.LeaderEpoch = max(begun.LeaderEpoch, leader.Epoch)
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		begun.Configs = append(begun.Configs, importapi.Config{Name: name, Value: settings[name]})
	}
	return &followed{id: t.here.TopicID, begun: begun, settings: settings, config: topicconfig.Resolve(settings)}
}

// begin creates or updates topics here. One that the brokers refuse gets a problem.
func (c *copier) begin(ctx context.Context, topics []*topic, next map[string]*followed) error {
	for batch := range slices.Chunk(topics, perRequest) {
		request := &importapi.BeginRequest{}
		for _, t := range batch {
			request.Topics = append(request.Topics, next[t.name].begun)
		}
		answers, err := c.control.Control(ctx, request)
		if err != nil {
			return atVarve(err)
		}
		for i, answer := range answers {
			switch t := batch[i]; {
			case errors.Is(answer.Err, importapi.ErrOldBroker):
				return atVarve(answer.Err)
			case errors.Is(answer.Err, importapi.ErrHasRecords):
				t.problem = hasOwnRecords
			case answer.Err != nil:
				t.problem = answer.Err.Error()
			default:
				t.here, next[t.name].id = answer.Topic, answer.TopicID
			}
		}
	}
	return nil
}

// updateStops stops every partition of a topic that the source has recreated. If the copier is to resume, it lets the
// stopped partitions of the other topics go on, and returns those.
func (c *copier) updateStops(ctx context.Context, topics []*topic) (resumed map[model.TopicPartition]bool, err error) {
	resumed = map[model.TopicPartition]bool{}
	for _, t := range topics {
		var stops []importapi.Stop
		if t.problem == wasRecreated && len(t.here.Stops) < int(t.here.Partitions) {
			for p := range t.here.Partitions {
				stops = append(stops, importapi.Stop{Partition: p, Reason: wasRecreated})
			}
		} else if t.copyable() && c.resume {
			stops = withoutReasons(t.here.Stops)
			t.here.Stops = nil
		}
		if err := c.setStops(ctx, t.name, t.here.TopicID, stops...); err != nil {
			return nil, err
		}
		for _, stop := range stops {
			resumed[model.TopicPartition{Topic: t.name, Partition: stop.Partition}] = stop.Reason == ""
		}
	}
	c.resume = false
	return resumed, nil
}

func withoutReasons(stops []importapi.Stop) (cleared []importapi.Stop) {
	for _, stop := range stops {
		cleared = append(cleared, importapi.Stop{Partition: stop.Partition})
	}
	return cleared
}

// setStops records why partitions are stopped. An empty reason lets one go on.
func (im *Importer) setStops(ctx context.Context, name string, id [16]byte, stops ...importapi.Stop) error {
	if len(stops) == 0 {
		return nil
	}
	request := &importapi.StopRequest{Topics: []importapi.StopTopic{{Topic: name, TopicID: id, Stops: stops}}}
	answers, err := im.control.Control(ctx, request)
	for _, answer := range answers {
		err = cmp.Or(err, answer.Err)
	}
	return atVarve(err)
}

// install replaces the copier's topics and partitions. A partition that it has already keeps its place.
func (c *copier) install(s survey, next map[string]*followed, resumed map[model.TopicPartition]bool) {
	var notes []string
	c.problems, c.topics = nil, map[string]*followed{}
	c.mu.Lock()
	known := map[model.TopicPartition]*partition{}
	for _, p := range c.partitions {
		known[p.TopicPartition] = p
	}
	c.partitions, c.sourceLayout, c.hereLayout = nil, s.source, s.here
	for _, t := range s.topics {
		if t.problem != "" {
			c.problems = append(c.problems, t.name+": "+t.problem)
			notes = append(notes, problemNote(t))
		}
		f := next[t.name]
		if f == nil || !t.copyable() {
			continue
		}
		c.topics[t.name] = f
		stops := map[int32]string{}
		for _, stop := range t.here.Stops {
			stops[stop.Partition] = stop.Reason
			notes = append(notes, stopNote(model.TopicPartition{Topic: t.name, Partition: stop.Partition}, stop.Reason))
		}
		for _, at := range t.sourcePartitions() {
			p := known[at]
			if p == nil || p.topic.id != f.id {
				p = &partition{cursor: cursor{TopicPartition: at, maySkip: resumed[at]}}
			}
			p.topic, p.stopped = f, stops[at.Partition]
			c.partitions = append(c.partitions, p)
		}
	}
	c.mu.Unlock()
	c.noteOnce(notes...)
}

func problemNote(t *topic) string {
	return fmt.Sprintf("Not copied: the topic %s, since %s.", t.name, t.problem)
}

func stopNote(p model.TopicPartition, reason string) string {
	return fmt.Sprintf("Stopped %s: %s.", nameOf(p), reason)
}
