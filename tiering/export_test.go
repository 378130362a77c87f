package tiering

import (
	"context"
	"time"
)

// ForgetProducers makes the pass that the log would make at that time.
func (l *Log) ForgetProducers(at time.Time) { l.producerMemory.forget(l.all(), at.UnixMilli()) }

// AwaitUploads returns once the batches that have been appended have their offsets, or have failed.
func (l *Log) AwaitUploads(ctx context.Context) error { return l.receiver.AwaitUploads(ctx) }
