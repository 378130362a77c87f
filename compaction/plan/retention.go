package plan

import (
	"time"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// LogStart returns where retention puts the start of a log, given some of its
// oldest segments. Only a prefix goes, and nothing of an open transaction.
func LogStart(head metadata.LogHead, config topicconfig.Config, oldest []Segment) int64 {
	start, left := head.LogStart, head.Bytes
	for _, s := range oldest {
		newest := s.MaxTimestamp
		if newest < 0 {
			newest = s.WrittenAt
		}
		left -= s.Size
		tooOld := config.RetentionMs >= 0 && head.Now-newest > config.RetentionMs
		// As in Kafka, the log does not fall below retention.bytes.
		tooMuch := config.RetentionBytes >= 0 && left >= config.RetentionBytes
		if s.End > start && (!config.Delete || s.End > head.StableEnd || !tooOld && !tooMuch) {
			break
		}
		start = max(start, s.End)
	}
	return start
}

const (
	// OrphanAge is how old an orphan is before it goes.
	OrphanAge = 3 * 24 * time.Hour
	// PutDeadline is longer than all attempts at the largest upload together.
	PutDeadline = 30 * time.Minute
)

// Verdict is what to do about an object that nothing refers to.
type Verdict int

// The verdicts.
const (
	// Wait is for an object that may yet be committed, or is not old enough.
	Wait Verdict = iota + 1
	Sweep
	// Report is for an object that this database cannot account for. If the
	// database came from a backup, the object may be the only copy of records.
	Report
)

// Orphan judges an object that nothing refers to.
func Orphan(s metadata.Stray) Verdict {
	switch {
	case !s.Known || s.Fenced && s.AfterLease > PutDeadline:
		return Report
	case !s.Fenced || s.Age < OrphanAge:
		return Wait
	default:
		return Sweep
	}
}
