package segment

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/metadata/model"
)

func mayHold(s PackSummary, topic model.TopicID, partition int32) bool {
	first, last, ok := s.Partitions(topic)
	return ok && first <= partition && partition <= last
}

func TestAPacksKeyRulesOutThePartitionsThatItLacks(t *testing.T) {
	low, between, high := model.TopicID{1}, model.TopicID{2}, model.TopicID{0xf3}
	session := uuid.New()
	key := NewKeys(session).Pack(time.Now(), NewIndex(Header{Topic: high, Partition: 7}),
		NewIndex(Header{Topic: low, Partition: 500}), NewIndex(Header{Topic: high, Partition: 2}))
	summary := ParsePackKey(key)
	for _, tc := range []struct {
		topic     model.TopicID
		partition int32
		want      bool
	}{
		{low, 500, true},
		{high, 2, true},
		{high, 7, true},
		{low, 499, false},
		{high, 8, false},
		{between, 0, false},
	} {
		if got := mayHold(summary, tc.topic, tc.partition); got != tc.want {
			t.Errorf("%q may hold partition %d of %s: %v", key, tc.partition, tc.topic, got)
		}
	}
	writer, _ := WriterOf(key)
	must.Equal(t, "writer", session, writer)
}

func TestAPackWhoseKeyHasNoSummaryMayHoldAnything(t *testing.T) {
	// A session's id can begin as a summary does.
	summary := ParsePackKey(PacksFolder + "1767225600000.12345678-1234-4234-8234-123456789012.7.log")
	must.Equal(t, "the lowest topic", true, mayHold(summary, model.TopicID{}, 0))
	must.Equal(t, "the highest topic", true, mayHold(summary, uuid.Max, 9999))
}
