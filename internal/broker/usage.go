package broker

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// recordUsage writes this broker's traffic and bucket requests to Postgres after each period in which it had any. The
// console of any broker adds them up, so this runs with --console=false too.
func (b *Broker) recordUsage(ctx context.Context, statistics metadata.StatisticsStore, nodeID int32) error {
	period := model.RecentUsage.Period
	for {
		starts := time.Now().Truncate(period)
		if !wake.Sleep(ctx, time.Until(starts.Add(period))) {
			return nil
		}
		t := b.metrics.Totals()
		total := model.Usage{
			ProducedBytes: t.ProducedBytes, ProducedRecords: t.ProducedRecords, FetchedBytes: t.FetchedBytes,
			Puts: t.BucketPuts, Gets: t.BucketGets, Lists: t.BucketLists, Deletes: t.BucketDeletes,
			PutBytes:    t.BucketPutBytes,
			JournalPuts: t.JournalPuts, JournalGets: t.JournalGets, JournalLists: t.JournalLists,
			JournalPutBytes: t.JournalPutBytes, JournalGetBytes: t.JournalGetBytes,
		}
		if total == b.recordedUsage {
			continue
		}
		writing, cancel := context.WithTimeout(ctx, period)
		// A failed write may have happened, so it is not repeated. Others report the outage.
		_ = statistics.AddUsage(writing, nodeID, starts, total.Plus(b.recordedUsage, -1))
		cancel()
		b.recordedUsage = total
	}
}
