package segment

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/metadata/model"
)

// The folders of the bucket that hold records.
const (
	JournalFolder  = "journal-objects/"
	SegmentsFolder = "segments/"
	PacksFolder    = "packs/"
	// FirstJournalFolder has the journal objects of the first release. Its brokers would delete any object in there
	// that they do not find in a row of their own format.
	FirstJournalFolder = "journal/"
)

// Folders returns all the folders that hold records.
func Folders() []string {
	return []string{JournalFolder, FirstJournalFolder, PacksFolder, SegmentsFolder}
}

const (
	dataSuffix  = ".log"
	indexSuffix = ".index"
)

// Keys names the objects of one session. Each key ends in the session's id and a number, so no two writers can choose
// the same key, and an object that nothing refers to shows which session wrote it.
type Keys struct {
	session model.SessionID
	serial  atomic.Int64
}

// NewKeys returns the Keys of a session. A session must have only one, or it would use a key twice.
func NewKeys(session model.SessionID) *Keys { return &Keys{session: session} }

func (k *Keys) unique() string { return fmt.Sprintf("%s.%d", k.session, k.serial.Add(1)) }

// Journal returns a key for a journal object.
func (k *Keys) Journal() string { return JournalFolder + k.unique() + ".journal" }

// Segment returns a key for a data object that holds only the segment.
func (k *Keys) Segment(h Header) string {
	folder := PartitionFolder(h.Topic, h.Partition)
	return fmt.Sprintf("%s%020d.%020d.%d.%s%s", folder, h.Base, h.End, h.Generation, k.unique(), dataSuffix)
}

// ParseKey returns the topic, partition, offsets and generation that Keys.Segment has put in a key.
func ParseKey(key string) (h Header, ok bool) {
	topic, rest, _ := strings.Cut(strings.TrimPrefix(key, SegmentsFolder), "/")
	var badTopic error
	h.Topic, badTopic = uuid.Parse(topic)
	_, badName := fmt.Sscanf(rest, "%d/%d.%d.%d.", &h.Partition, &h.Base, &h.End, &h.Generation)
	return h, badTopic == nil && badName == nil
}

// Pack returns a key for a data object that segments share. The key sums up their indexes, for ParsePackKey.
func (k *Keys) Pack(now time.Time, indexes ...*Index) string {
	return fmt.Sprintf("%s%013d.%s.%s%s", PacksFolder, now.UnixMilli(), summarize(indexes), k.unique(), dataSuffix)
}

// PartitionFolder returns the prefix of a partition's own objects, which are listed in the order of their offsets.
func PartitionFolder(topic model.TopicID, partition int32) string {
	return fmt.Sprintf("%s%s/%d/", SegmentsFolder, topic, partition)
}

// IndexKey returns the key of the index object that goes with a data object.
func IndexKey(dataKey string) string { return strings.TrimSuffix(dataKey, dataSuffix) + indexSuffix }

// DataKeyOf returns the key of an index object's data, and any other key as it is.
func DataKeyOf(key string) string {
	if stem, isIndex := strings.CutSuffix(key, indexSuffix); isIndex {
		return stem + dataSuffix
	}
	return key
}

// WriterOf returns the session that wrote an object. It reports false for a key that Keys did not make.
func WriterOf(key string) (model.SessionID, bool) {
	parts := strings.Split(key[strings.LastIndexByte(key, '/')+1:], ".")
	if len(parts) < 3 {
		return model.SessionID{}, false
	}
	session, err := uuid.Parse(parts[len(parts)-3])
	return session, err == nil
}
