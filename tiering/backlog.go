package tiering

import "github.com/varvelog/varve/tiering/journal"

// The backlog is what has no segment in the bucket yet. It is what a takeover
// replays, and what the local disk cannot evict.
const (
	maxBacklogBytes = 1 << 30
	// Extents are kept in memory, and each stands for a range in the journal.
	maxBacklogExtents = 1 << 20
	// Bytes are in memory only while the local disk refuses them.
	maxBacklogInMemory = 64 << 20

	// A checkpoint is due at this part of any limit.
	checkpointAt = 1.0 / 4
	// Large requests wait from here on, which leaves the rest to small ones.
	bulkWaitsAt = 7.0 / 8
)

// backlog returns how near the backlog is to its nearest limit, as a fraction.
func (l *Log) backlog() float64 {
	pinned := l.hot.Pinned()
	return max(
		float64(pinned.Bytes)/float64(min(maxBacklogBytes, l.config.DiskBytes/2)),
		float64(pinned.Extents)/maxBacklogExtents,
		float64(pinned.InMemory)/maxBacklogInMemory)
}

func (l *Log) backlogged(lane journal.SizeClass) bool {
	backlog := l.backlog()
	return backlog >= 1 || lane == journal.Large && backlog >= bulkWaitsAt
}

func (l *Log) unpin(extents []hotExtent) {
	l.hot.Unpin(bareExtents(extents))
	l.checkpoints.shrunk.Notify()
}

// Busy reports whether clients are writing heavily or reading from the bucket,
// so that background work should hold back.
func (l *Log) Busy() bool { return l.backlog() >= checkpointAt/4 || l.cold.Replaying() }
