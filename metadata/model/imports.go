package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// These errors refuse a step of an import, and leave the topic as it was.
var (
	ErrHasRecords   = errors.New("the topic has records of its own")
	ErrOtherSource  = errors.New("the topic was imported from another source")
	ErrNotImporting = errors.New("the topic is not being imported")
	ErrStopped      = errors.New("the import has been stopped")
	ErrWrongEnd     = errors.New("the copy does not end where it was expected to")
	ErrFirstRelease = errors.New("a broker of the first release is in the cluster, or was in the last ten minutes: " +
		"upgrade every broker before an import")
)

// ImportState is how far the import of a topic has come.
type ImportState string

// Adopting and Promoting change who may write to a topic. They last until every partition has a new leader epoch. No
// leader of an earlier epoch can commit after that, so Postgres then knows for good where each log ends.
const (
	Adopting  ImportState = "adopting"
	Importing ImportState = "importing"
	Promoting ImportState = "promoting"
	Promoted  ImportState = "promoted"
)

const (
	// importEpochLead is how far a partition's leader epoch is put above its source's. The source then needs hundreds
	// of elections to catch up, and the epoch is raised again long before it has.
	importEpochLead = 1000
	// MaxSourceEpoch is the highest leader epoch that a source may have. It leaves room for moves and restores.
	MaxSourceEpoch = math.MaxInt32 / 2
)

// Import says that a topic is, or began as, a copy of a topic in another cluster. It is never changed once read, and
// its methods may be called on nil, which stands for any other topic. Its JSON is a stored format: see
// docs/format/database.md.
type Import struct {
	State ImportState `json:"state"`
	ImportSource
	// MinEpoch is the leader epoch that every partition is to have at least. Once the topic is promoted, its own
	// batches have this epoch or a later one, and the source's have earlier ones.
	MinEpoch int32 `json:"min_epoch"`
	// Ends has, once the topic is promoted, the offset up to which each partition is a copy.
	Ends []int64 `json:"ends,omitempty"`
	// Stops says, by partition, why the copy cannot go on.
	Stops map[int32]string `json:"stops,omitempty"`
}

// ImportSource is the topic that is copied. Its id is zero if its cluster has no topic ids.
type ImportSource struct {
	Cluster string  `json:"source_cluster"`
	Topic   TopicID `json:"source_topic"`
}

// ImportedLogs is what Postgres knows of a topic's partitions when its import is changed.
type ImportedLogs struct {
	LowestEpoch, HighestEpoch int32
	// Ends are where the committed logs end, in the order of the partitions.
	Ends []int64
}

func (l ImportedLogs) empty() bool { return slices.Max(l.Ends) == 0 }

// ImportChange replaces a topic's import by what Edit makes of the current one. An error from Edit refuses the change.
type ImportChange struct {
	Topic TopicID
	Edit  func(*Import, ImportedLogs) (*Import, error)
}

// NewImport returns the import of a topic that is created for it.
func NewImport(source ImportSource, sourceEpoch int32) *Import {
	return &Import{State: Importing, ImportSource: source, MinEpoch: max(sourceEpoch, 0) + importEpochLead}
}

// Is reports whether the import is in that state.
func (i *Import) Is(state ImportState) bool { return i != nil && i.State == state }

// Unfinished reports whether there is an import that has not been promoted.
func (i *Import) Unfinished() bool { return i != nil && i.State != Promoted }

// Changing reports whether the import is waiting for new leader epochs, after which Settle moves it on.
func (i *Import) Changing() bool { return i.Is(Adopting) || i.Is(Promoting) }

// FirstEpoch returns the leader epoch at which a new partition of the topic begins.
func (i *Import) FirstEpoch() int32 {
	if !i.Unfinished() {
		return 0
	}
	return i.MinEpoch
}

// End returns the offset below which a partition's batches are the source's.
func (i *Import) End(index int32) int64 {
	switch {
	case i.Is(Importing) || i.Is(Promoting):
		return math.MaxInt64
	case i != nil && int(index) < len(i.Ends):
		return i.Ends[index]
	}
	return 0
}

// Begin returns the import once a command has asked to copy source into the topic.
func (i *Import) Begin(source ImportSource, sourceEpoch int32, logs ImportedLogs) (*Import, error) {
	if i != nil {
		return i.Resume(source, sourceEpoch)
	}
	if !logs.empty() {
		return nil, ErrHasRecords
	}
	next := NewImport(source, sourceEpoch)
	next.State, next.MinEpoch = Adopting, max(next.MinEpoch, logs.HighestEpoch+1)
	return next, nil
}

// Resume is Begin for an import that exists. It returns i itself if nothing changes.
func (i *Import) Resume(source ImportSource, sourceEpoch int32) (*Import, error) {
	var unknown TopicID
	switch {
	case source.Cluster != i.Cluster:
		return nil, fmt.Errorf("%w: cluster %q", ErrOtherSource, i.Cluster)
	case source.Topic != i.Topic && source.Topic != unknown && i.Topic != unknown:
		return nil, fmt.Errorf("%w: an earlier topic of that name, which the source has since deleted", ErrOtherSource)
	case i.State == Importing && i.Topic == unknown && source.Topic != unknown:
		next := *i.Above(sourceEpoch)
		next.Topic = source.Topic
		return &next, nil
	}
	return i.Above(sourceEpoch), nil
}

// Above returns the import with its leader epochs well above one that the source has reached.
func (i *Import) Above(sourceEpoch int32) *Import {
	if !i.Is(Importing) || sourceEpoch+importEpochLead/2 <= i.MinEpoch {
		return i
	}
	next := *i
	next.MinEpoch = sourceEpoch + importEpochLead
	return &next
}

// Stop returns the import with some partitions stopped, or let go on if their reason is empty. A partition that is
// stopped already keeps its first reason.
func (i *Import) Stop(reasons map[int32]string) (*Import, error) {
	if !i.Is(Importing) {
		return nil, ErrNotImporting
	}
	next := *i
	next.Stops = map[int32]string{}
	maps.Copy(next.Stops, i.Stops)
	for index, reason := range reasons {
		if next.Stops[index] = cmp.Or(i.Stops[index], reason); reason == "" {
			delete(next.Stops, index)
		}
	}
	if maps.Equal(next.Stops, i.Stops) {
		return i, nil
	}
	return &next, nil
}

// Stopped returns an ErrStopped with its reason if the partition has been stopped, and otherwise nil.
func (i *Import) Stopped(index int32) error {
	if reason, stopped := i.Stops[index]; stopped {
		return fmt.Errorf("%w in partition %d: %s", ErrStopped, index, reason)
	}
	return nil
}

// Promote returns the import with its promotion begun, if the logs end where the source's do.
func (i *Import) Promote(sourceEnds []int64, logs ImportedLogs) (*Import, error) {
	switch {
	case i.Is(Promoting) || i.Is(Promoted):
		return i, nil
	case !i.Is(Importing):
		return nil, ErrNotImporting
	case len(i.Stops) > 0:
		return nil, i.Stopped(slices.Min(slices.Collect(maps.Keys(i.Stops))))
	case len(sourceEnds) != len(logs.Ends):
		return nil, fmt.Errorf("%w: it has %d partitions, and the source %d",
			ErrWrongEnd, len(logs.Ends), len(sourceEnds))
	}
	for index, end := range logs.Ends {
		if end != sourceEnds[index] {
			return nil, fmt.Errorf("%w: partition %d ends at offset %d, and at the source at %d",
				ErrWrongEnd, index, end, sourceEnds[index])
		}
	}
	next := *i
	next.State, next.MinEpoch = Promoting, max(i.MinEpoch, logs.HighestEpoch+1)
	return &next, nil
}

// Settle ends an adoption or a promotion once every partition has its new leader epoch. It returns nil for a topic to
// which a producer wrote before the adoption could shut it out.
func (i *Import) Settle(logs ImportedLogs) *Import {
	if !i.Changing() || logs.LowestEpoch < i.MinEpoch {
		return i
	}
	next := *i
	switch {
	case i.State == Promoting:
		next.State, next.Ends = Promoted, logs.Ends
	case logs.empty():
		next.State = Importing
	default:
		return nil
	}
	return &next
}

// Restored returns the import of a topic whose logs a restore has ended at ends. An adoption or a promotion that was
// under way is undone, since what it was to find out may have been lost. A promoted copy ends no later than its log.
func (i *Import) Restored(ends []int64) *Import {
	if i == nil || i.State == Adopting {
		return nil
	}
	next := *i
	if i.State == Promoting {
		next.State = Importing
	}
	next.Ends = slices.Clone(i.Ends)
	for index := range min(len(next.Ends), len(ends)) {
		next.Ends[index] = min(next.Ends[index], ends[index])
	}
	return &next
}
