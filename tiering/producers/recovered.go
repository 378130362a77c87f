package producers

import "github.com/varvelog/varve/tiering/segment"

// FromOpen returns a table that knows only the producers of open transactions,
// which is all that an index says of them.
func FromOpen(open []segment.OpenTransaction, now int64) *Table {
	t := newTable(0)
	for _, o := range open {
		t.put(Producer{ID: o.ProducerID, Epoch: o.ProducerEpoch, LastOffset: o.FirstOffset, SeenAt: now, TransactionStart: o.FirstOffset})
	}
	return t
}
