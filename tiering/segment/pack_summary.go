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

// Partitions returns the lowest and the highest of the topic's partitions that the pack may hold. It reports false if
// the pack holds nothing of the topic.
func (s PackSummary) Partitions(topic model.TopicID) (first, last int32, mayHold bool) {
	from, to := max(s.first, sortKey(topic, 0)), min(s.last, sortKey(topic, math.MaxInt32))
	return int32(from), int32(to), from <= to && topicBits(topic)&^s.topics == 0
}
