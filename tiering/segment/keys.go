package segment

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/varvelog/varve/metadata/model"
)

// The folders of the bucket that hold records.
const (
	JournalFolder  = "journal/"
	SegmentsFolder = "segments/"
	PacksFolder    = "packs/"
)

const (
	dataSuffix  = ".log"
	indexSuffix = ".index"
)

// Keys names the objects of one session. Each key ends in the session's id and
// a serial number, so it has one writer, and an orphan shows whose it was.
type Keys struct {
	session model.SessionID
	serial  atomic.Int64
}

// NewKeys returns the namer of a session, which must have only one.
func NewKeys(session model.SessionID) *Keys { return &Keys{session: session} }

func (k *Keys) unique() string { return fmt.Sprintf("%s.%d", k.session, k.serial.Add(1)) }

// Journal returns a key for one flush.
func (k *Keys) Journal() string { return JournalFolder + k.unique() + ".journal" }

// Segment returns a key for a data object that holds only the segment.
func (k *Keys) Segment(h Header) string {
	return fmt.Sprintf("%s%020d.%020d.%d.%s%s", PartitionFolder(h.Topic, h.Partition), h.Base, h.End, h.Generation, k.unique(), dataSuffix)
}

// Pack returns a key for a data object that segments share.
func (k *Keys) Pack(now time.Time) string {
	return fmt.Sprintf("%s%013d.%s%s", PacksFolder, now.UnixMilli(), k.unique(), dataSuffix)
}

// PartitionFolder returns the prefix of a partition's own objects, which list
// in the order of their offsets.
func PartitionFolder(topic model.TopicID, partition int32) string {
	return fmt.Sprintf("%s%s/%d/", SegmentsFolder, topic, partition)
}

// IndexKey returns the key of the index object that goes with a data object.
func IndexKey(dataKey string) string { return strings.TrimSuffix(dataKey, dataSuffix) + indexSuffix }
