package plan

import (
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/metadata/topicconfig"
)

// LogStart returns where retention puts the start of a log, given some of its oldest segments. Only a prefix goes, and
// nothing of an open transaction.
func LogStart(head model.LogHead, config topicconfig.Config, oldest []Segment) int64 {
	start, left := head.LogStart, head.Bytes
	for _, s := range oldest {
		left -= s.Size
		tooOld := segmentExpired(head, config, s, 0)
		// As in Kafka, the log does not fall below retention.bytes.
		tooMuch := config.RetentionBytes >= 0 && left >= config.RetentionBytes
		if s.End > start && (!config.Delete || head.Importing || s.End > head.StableEnd || !tooOld && !tooMuch) {
			break
		}
		start = max(start, s.End)
	}
	return start
}

// segmentExpired reports whether a segment goes by age within soon. One in a pack waits for the pack's newest
// checkpoint to expire, unless it is overdue. The pack then goes as a whole, and need not be rewritten.
func segmentExpired(head model.LogHead, config topicconfig.Config, s Segment, soon int64) bool {
	newest := Dated(s, s.MaxTimestamp) - soon
	if packed(s) && !Overdue(head, config, newest) {
		newest = max(newest, s.ObjectWrittenAt-soon)
	}
	return Expired(head, config, newest)
}

// Dated returns the time that retention counts from, for a timestamp in a segment. A record that has none is as old as
// the segment's last checkpoint.
func Dated(s Segment, timestamp int64) int64 {
	if timestamp < 0 {
		return s.WrittenAt
	}
	return timestamp
}

// Expired reports whether a record of that time has passed retention.ms.
func Expired(head model.LogHead, config topicconfig.Config, timestamp int64) bool {
	return config.RetentionMs >= 0 && head.Now-timestamp > config.RetentionMs
}

// Overdue reports whether a record of that time has passed retention.ms by more than an eighth, which is the most that
// a merged segment spans.
func Overdue(head model.LogHead, config topicconfig.Config, timestamp int64) bool {
	outstayed := head.Now - timestamp - config.RetentionMs
	return Expired(head, config, timestamp) && outstayed > config.RetentionMs/retentionSlices
}

// MayHoldOverdue reports whether it is worth reading the first records of a log whose first segment has not expired. It
// is if the first record's timestamp is unknown or overdue, unless the whole segment expires within soon anyway.
func MayHoldOverdue(head model.LogHead, config topicconfig.Config, soon int64) bool {
	first := head.First
	if !config.Delete || head.Importing || config.RetentionMs < 0 || head.LogStart >= head.StableEnd ||
		first.Postponed || segmentExpired(head, config, first, soon) {
		return false
	}
	return head.FirstTimestamp == model.UnknownTimestamp || Overdue(head, config, head.FirstTimestamp)
}
