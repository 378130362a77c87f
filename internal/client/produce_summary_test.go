package client

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/recordio"
)

// slowLines is a file of lines without timestamps, each of which takes a minute to read and is timed then.
func slowLines(_ context.Context, emit func(recordio.Input) error) error {
	for range 3 {
		time.Sleep(time.Minute)
		entry := record.Entry{Timestamp: time.Now().UnixMilli()}
		if err := emit(recordio.Input{Entry: entry, Partition: recordio.NoPartition}); err != nil {
			return err
		}
	}
	return nil
}

func TestLinesWithoutTimestampsDoNotAgeDuringTheFirstReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		summary := must.Get(Summarize(t.Context(), slowLines, ProduceOptions{}))(t)
		minute := time.Minute.Milliseconds()
		rules := topicRules{retention: minute, maxBehind: minute, retentionBytes: unlimited, maxBatchBytes: unlimited}
		must.Succeed(t, summary.check(&target{topicRules: rules, partitions: 1, now: time.Now}))
	})
}
