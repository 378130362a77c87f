package broker

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/wake"
	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
)

// recordedClients is how many of the clients that cross zones a broker records for each hour.
const recordedClients = 20

// recordUsage writes this broker's traffic and bucket requests to Postgres after each period in which it had any. The
// console of any broker adds them up, so this runs with --console=false too.
func (b *Broker) recordUsage(ctx context.Context, statistics metadata.StatisticsStore, nodeID int32) error {
	period, hour := model.RecentUsage.Period, model.HourlyUsage.Period
	// What an earlier session counted is in that session's rows.
	counter := uuid.New()
	b.metrics.CrossZone.Heaviest(0, true)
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
			CrossZoneBrokerBytes: t.CrossZoneBrokerBytes, CrossZoneClientBytes: t.CrossZoneClientBytes,
		}
		// The counts of clients are those of one hour.
		hourEnds := !starts.Truncate(hour).Equal(time.Now().Truncate(hour))
		clients := b.metrics.CrossZone.Heaviest(recordedClients, hourEnds)
		if total == b.recordedUsage {
			continue
		}
		added := total.Plus(b.recordedUsage, -1)
		writing, cancel := context.WithTimeout(ctx, period)
		// A failed write may have happened, so it is not repeated. Others report the outage.
		_ = statistics.AddUsage(writing, nodeID, starts, added)
		if len(clients) > 0 && added.CrossZoneBrokerBytes+added.CrossZoneClientBytes > 0 {
			_ = statistics.SetCrossZoneClients(writing, counter, starts, clients)
		}
		cancel()
		b.recordedUsage = total
	}
}
