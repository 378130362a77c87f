package client

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
)

// slowLines is a file of lines without timestamps, each of which takes a minute to read and is timed then.
type slowLines struct{ left int }

func (s *slowLines) Read() (Input, error) {
	if s.left--; s.left < 0 {
		return Input{}, io.EOF
	}
	time.Sleep(time.Minute)
	return Input{Entry: record.Entry{Timestamp: time.Now().UnixMilli()}, Partition: noPartition}, nil
}

func (*slowLines) Describe(place Place) string { return fmt.Sprint(place) }

func TestLinesWithoutTimestampsDoNotAgeDuringASurvey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &slowLines{left: 3}
		survey := must.Get(TakeSurvey(t.Context(), source, ProduceOptions{}))(t)
		minute := time.Minute.Milliseconds()
		rules := topicRules{retention: minute, maxBehind: minute, retentionBytes: unlimited, maxBatchBytes: unlimited}
		must.Succeed(t, survey.check(&target{topicRules: rules, partitions: 1, place: source.Describe}, time.Now()))
	})
}
