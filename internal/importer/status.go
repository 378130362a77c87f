package importer

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/model"
)

// State is how far a topic's import has come.
type State string

// The states of a topic.
const (
	NotStarted State = "not started"
	Importing  State = "importing"
	// Stopped is a topic that cannot be copied, or that has a partition which cannot.
	Stopped  State = "stopped"
	Promoted State = "promoted"
)

func (t *topic) state() State {
	switch {
	case t.promoted():
		return Promoted
	case t.problem != "" || len(t.here.Stops) > 0:
		return Stopped
	case t.imported():
		return Importing
	}
	return NotStarted
}

// Status is how far the copies are behind the source.
type Status struct {
	Topics []TopicStatus `json:"topics"`
	Groups []GroupStatus `json:"groups"`
}

// TopicStatus is one topic of a Status.
type TopicStatus struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Lag is the offsets that the source has and the copy lacks. After a promotion, the source has gained them since.
	Lag int64 `json:"lag"`
	// LagBytes is an estimate, and nil if the source does not tell sizes.
	LagBytes *int64 `json:"lag_bytes"`
	// Rate is the offsets that arrive in a second.
	Rate float64 `json:"rate"`
	// SecondsLeft is nil unless the lag is 0 or shrinking.
	SecondsLeft *float64 `json:"seconds_left"`
	// Problems say why the topic or its partitions are stopped, and what the source has gained after a promotion.
	Problems   []string          `json:"problems"`
	Partitions []PartitionStatus `json:"partitions"`
}

// PartitionStatus is one partition of a TopicStatus.
type PartitionStatus struct {
	Partition int32 `json:"partition"`
	SourceEnd int64 `json:"source_end_offset"`
	// CopiedEnd is where the copy ends. It does not move after a promotion.
	CopiedEnd int64 `json:"copied_end_offset"`
}

// GroupStatus is a group that has offsets at the source in topics that are or were imported.
type GroupStatus struct {
	Name string `json:"name"`
	// Behind is by how many offsets the group would start earlier here than at the source, and Ahead how many later.
	Behind        int64 `json:"behind"`
	Ahead         int64 `json:"ahead"`
	SourceMembers int   `json:"source_members"`
	Members       int   `json:"members"`
}

// Status reports on the topics. If any has a lag, it looks twice, with a pause of over between, to find the rates.
func (im *Importer) Status(ctx context.Context, over time.Duration) (Status, error) {
	s, err := im.chosen(ctx)
	if err != nil {
		return Status{}, err
	}
	began := time.Now()
	here, source, err := im.bothSpans(ctx, s.topics)
	if err != nil {
		return Status{}, err
	}
	status, sizes, moving := Status{}, im.sizes(ctx), false
	status.Topics = make([]TopicStatus, len(s.topics))
	for i, t := range s.topics {
		status.Topics[i] = t.status(here, source, sizes)
		moving = moving || t.imported() && t.copyable() && status.Topics[i].Lag > 0
	}
	if moving && over > 0 && wake.Sleep(ctx, over) {
		seconds, before := time.Since(began).Seconds(), here
		if here, source, err = im.bothSpans(ctx, s.topics); err != nil {
			return Status{}, err
		}
		for i, t := range s.topics {
			now := t.status(here, source, sizes)
			if t.imported() && t.copyable() {
				now.addRates(status.Topics[i].Lag, t.arrivals(before, here), seconds)
			}
			status.Topics[i] = now
		}
	}
	status.Groups, err = im.groupStatus(ctx, here)
	return status, err
}

// copiedTo returns the offset up to which a partition here is a copy.
func (t *topic) copiedTo(p model.TopicPartition, here spans) int64 {
	switch {
	case t.here.State != importapi.Promoted:
		return here[p].End
	case int(p.Partition) < len(t.here.Ends):
		return t.here.Ends[p.Partition]
	}
	return 0
}

func (t *topic) status(here, source spans, sizes sizes) TopicStatus {
	status := TopicStatus{Name: t.name, State: t.state(), Problems: []string{}, Partitions: []PartitionStatus{}}
	if t.problem != "" && (t.problem != isGone || !t.promoted()) {
		status.Problems = append(status.Problems, t.problem)
	}
	stops := map[int32]string{}
	for _, stop := range t.here.Stops {
		stops[stop.Partition] = stop.Reason
	}
	for _, p := range t.sourcePartitions() {
		end := t.copiedTo(p, here)
		status.Partitions = append(status.Partitions,
			PartitionStatus{Partition: p.Partition, SourceEnd: source[p].End, CopiedEnd: end})
		var problem string
		switch {
		case t.problem != "":
		case t.promoted() && source[p].End > end:
			status.Lag += source[p].End - end
			problem = gained(end, source[p].End)
		case !t.promoted():
			status.Lag += lag(source[p], end)
			if problem = stops[p.Partition]; problem == "" && source[p].End < end {
				problem = truncated(end, source[p].End).Error()
			}
		}
		if problem != "" {
			status.Problems = append(status.Problems, fmt.Sprintf("partition %d: %s", p.Partition, problem))
		}
	}
	if t.copyable() {
		_, status.LagBytes = sizes.left(t, here, source)
	}
	if status.State == Importing && status.Lag == 0 {
		status.SecondsLeft = new(0.0)
	}
	return status
}

func gained(end, sourceEnd int64) string {
	return fmt.Sprintf("the source has gained %s since the promotion, which Varve lacks", offsets(end, sourceEnd))
}

// arrivals returns how many offsets have arrived between two looks. A deleted prefix does not count.
func (t *topic) arrivals(before, after spans) (offsets int64) {
	for _, p := range t.herePartitions() {
		offsets += lag(after[p], before[p].End)
	}
	return offsets
}

func (s *TopicStatus) addRates(lagBefore, arrivals int64, seconds float64) {
	s.Rate = float64(arrivals) / seconds
	if closed := lagBefore - s.Lag; closed > 0 && s.State == Importing {
		s.SecondsLeft = new(float64(s.Lag) / float64(closed) * seconds)
	}
}

func (im *Importer) groupStatus(ctx context.Context, imported spans) ([]GroupStatus, error) {
	var byName sync.Map
	groups, err := eachGroup(ctx, im, imported, false, func(g *group) error {
		status := GroupStatus{Name: g.name}
		for p, commit := range g.source {
			status.Behind += max(commit.Offset-g.here[p].Offset, 0)
			status.Ahead += max(g.here[p].Offset-commit.Offset, 0)
		}
		var sourceErr, hereErr error
		status.SourceMembers, sourceErr = im.source.Members(ctx, g.name)
		status.Members, hereErr = im.here.Members(ctx, g.name)
		byName.Store(g.name, status)
		return cmp.Or(atSource(sourceErr), atVarve(hereErr))
	})
	statuses := []GroupStatus{}
	for _, g := range groups {
		status, _ := byName.Load(g.name)
		statuses = append(statuses, status.(GroupStatus))
	}
	return statuses, err
}
