package model

// Leadership says which session leads a partition or a group shard. Each change of leader raises the epoch.
type Leadership struct {
	// ID is unique among partitions, or among shards.
	ID     int64
	Leader SessionID
	Epoch  int32
}

// LayoutChange is what a broker reads to bring its view of the cluster up to date: every broker, and the topics and
// group shards that have changed since the version that it had.
type LayoutChange struct {
	Version int64
	// AccessVersion changes when users, ACLs or quotas do.
	AccessVersion int64
	Topics        []*Topic
	Shards        []Leadership
	Brokers       []Broker
}

// Move gives the leadership of a partition or group shard to another session, or to nobody, if it is still at Epoch.
type Move struct {
	ID    int64
	Epoch int32
	To    SessionID
	// The new epoch is the next one, or MinEpoch if that is higher.
	MinEpoch int32
}

// Handover is what a leader that has stopped appending tells the next one.
type Handover struct {
	Partition    int64
	Epoch        int32
	LogEndOffset int64
	// ReplayFrom is at most the id of the first journal row above the checkpoint.
	ReplayFrom int64
}
