package segment

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strings"

	"github.com/varvelog/varve/metadata/model"
)

const summaryFormat = "%08x-%d.%08x-%d.%016x"

// PackSummary is what a pack's key says about its segments. It lets a reader that has no database pass over most packs
// without reading their indexes.
type PackSummary struct {
	// first and last are the lowest and the highest sortKey of the segments.
	first, last uint64
	// topics is a Bloom filter.
	topics uint64
}

// sortKey orders partitions by topic id and then by number. It uses only the start of the id, to keep keys short.
func sortKey(topic model.TopicID, partition int32) uint64 {
	return uint64(binary.BigEndian.Uint32(topic[:]))<<32 | uint64(uint32(partition))
}

func topicBits(topic model.TopicID) uint64 {
	hash := crc32.Checksum(topic[:], Castagnoli)
	return 1<<(hash%64) | 1<<(hash/64%64)
}

func summarize(indexes []*Index) PackSummary {
	s := PackSummary{first: math.MaxUint64}
	for _, x := range indexes {
		key := sortKey(x.Topic, x.Partition)
		s = PackSummary{min(s.first, key), max(s.last, key), s.topics | topicBits(x.Topic)}
	}
	return s
}

func (s PackSummary) String() string {
	return fmt.Sprintf(summaryFormat, s.first>>32, uint32(s.first), s.last>>32, uint32(s.last), s.topics)
}

// ParsePackKey returns the summary that Keys.Pack has put in a key. A pack whose key has none may hold anything.
func ParsePackKey(key string) PackSummary {
	_, rest, _ := strings.Cut(key, ".")
	var firstTopic, first, lastTopic, last, topics uint64
	if _, err := fmt.Sscanf(rest, summaryFormat+".", &firstTopic, &first, &lastTopic, &last, &topics); err != nil {
		return PackSummary{last: math.MaxUint64, topics: math.MaxUint64}
	}
	return PackSummary{firstTopic<<32 | first, lastTopic<<32 | last, topics}
}

// MayHold reports false only if the pack has no segment of the partition.
func (s PackSummary) MayHold(topic model.TopicID, partition int32) bool {
	key := sortKey(topic, partition)
	return s.first <= key && key <= s.last && topicBits(topic)&^s.topics == 0
}
