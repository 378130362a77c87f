package tiering

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/journal"
	"github.com/varvelog/varve/tiering/segment"
)

// ErrImporting refuses a change to a topic that is a copy of another, until it has been promoted.
var ErrImporting = errors.New("the topic is being imported, and is read-only until `varve import promote`")

var errImportChanging = fmt.Errorf("%w at the moment, since the topic's import is beginning or ending", ErrNotLeader)

// refusesProducers returns why an import keeps the cluster's own batches and markers out of the log, or nil. The caller
// holds the lock.
func (p *Partition) refusesProducers() error {
	switch imported := p.topic.Load().Import; {
	case imported == nil:
		return nil
	case imported.State == model.Importing:
		return ErrImporting
	case imported.Changing() || p.hasImportedTransactions():
		return errImportChanging
	}
	return nil
}

// hasImportedTransactions reports whether a promoted partition has yet to commit the abort of one. Until then, a
// producer with the same id would be writing into that transaction. The caller holds the lock.
func (p *Partition) hasImportedTransactions() bool {
	return p.topic.Load().Import.Is(model.Promoted) && p.lastStableOffset < p.importEnd()
}

// abortImportedTransactions ends the transactions that were open at the source when their topic was promoted, until ctx
// ends. It needs no record of its progress: whoever leads a partition finds them in the log.
func (l *Log) abortImportedTransactions(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.promoted:
		}
		for _, p := range l.all() {
			for _, open := range p.importedTransactions() {
				marker := record.Marker(open.ProducerID, open.ProducerEpoch, false, time.Now().UnixMilli())
				entry, err := l.receiver.Reserve(ctx, marker, journal.Small)
				if err != nil {
					return
				}
				if !p.abortImported(entry) {
					entry.Release()
				}
			}
		}
		l.Flush()
	}
}

func (p *Partition) importedTransactions() []segment.OpenTransaction {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading || !p.hasImportedTransactions() {
		return nil
	}
	return slices.DeleteFunc(p.producers.Open(), func(o segment.OpenTransaction) bool {
		return o.FirstOffset >= p.importEnd()
	})
}

// abortImported appends an abort marker, and reports false if an earlier one has already ended the transaction.
func (p *Partition) abortImported(entry journal.Entry) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != leading {
		return false
	}
	state, _ := p.producers.Latest(entry.Batch.ProducerID())
	if state.TransactionStart < 0 || state.TransactionStart >= p.importEnd() {
		return false
	}
	entry.Batch.Assign(p.logEndOffset, p.Epoch())
	p.addImported(entry)
	return true
}
