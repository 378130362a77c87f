package broker

import (
	"context"
	"time"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// shareUsage writes down what this broker did in each period, if anything, for every
// broker's console. It runs with --console=false too.
func (b *Broker) shareUsage(ctx context.Context, member *cluster.Member) error {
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
		}
		if total == b.sharedUsage {
			continue
		}
		writing, cancel := context.WithTimeout(ctx, period)
		// A failed write may have happened, so it is not repeated. Others report the outage.
		_ = member.Session().Statistics.AddUsage(writing, member.NodeID(), starts, total.Plus(b.sharedUsage, -1))
		cancel()
		b.sharedUsage = total
	}
}
