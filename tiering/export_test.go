package tiering

import (
	"context"
	"time"

	"github.com/varvelog/varve/tiering/journal"
)

// ForgetProducers makes the pass that the log would make at that time.
func (l *Log) ForgetProducers(at time.Time) { l.producerMemory.forget(l.all(), at.UnixMilli()) }

// AwaitUploads returns once the batches that have been appended have their offsets, or have failed.
func (l *Log) AwaitUploads(ctx context.Context) error { return l.receiver.AwaitUploads(ctx) }

// FillSmallBuffer makes markers and small requests wait until release is called. The buffers must have 32 MiB or less.
func (l *Log) FillSmallBuffer(ctx context.Context) (release func(), _ error) {
	entry, err := l.receiver.Reserve(ctx, make([]byte, 4<<20), journal.Small)
	return entry.Release, err
}
