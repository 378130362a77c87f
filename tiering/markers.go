package tiering

import (
	"context"
	"time"

	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/producers"
)

// MarkerMemory is a time for which a leader is sure to remember a marker that it has written. Whatever Postgres said of
// a transaction longer ago than this must not be acted on.
const MarkerMemory = producers.RetryWindow / 10

// LacksMarker reports whether this broker leads the partition, and can tell that the transaction has no marker there
// yet. Postgres must have had the transaction open in that partition at some time after since.
func (l *Log) LacksMarker(t model.TransactionPartition, since time.Time) bool {
	p := l.find(t.Partition)
	if p == nil || time.Since(since) > MarkerMemory {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == leading && since.After(p.loadedAt) && t.Serial > p.lastMarked[t.ProducerID]
}

// AwaitMarkers waits for the commit of markers that have been given to WriteMarkers. It reports false if it has left
// one of them to a later poll or to another leader, or if ctx ends.
func (l *Log) AwaitMarkers(ctx context.Context, markers []model.OwedMarker) bool {
	for _, marker := range markers {
		p := l.find(marker.Partition)
		if p == nil || !p.hasMarker(marker.TransactionPartition) || p.awaitCommits(ctx) != nil {
			return false
		}
	}
	return true
}

func (p *Partition) hasMarker(t model.TransactionPartition) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == leading && t.Serial <= p.lastMarked[t.ProducerID]
}
