// Package damage keeps one missing or corrupt object from stopping a background job. The job marks the error of a read
// with In, and passes it to a Handler at the place where it can go on with other work.
package damage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/varvelog/varve/metadata"
	"github.com/varvelog/varve/metadata/model"
	"github.com/varvelog/varve/tiering/segment"
)

// Error says that a segment is missing, or is not what its row says.
type Error struct {
	Row   model.Segment
	cause error
}

func (e *Error) Error() string {
	return fmt.Sprintf("offsets %d to %d, object %q: %v", e.Row.Base, e.Row.End, e.Row.ObjectKey, e.cause)
}

func (e *Error) Unwrap() error { return e.cause }

// In returns an *Error if err is about the segment's own bytes, and any other err as it is. An index of a later release
// counts, since this broker cannot rewrite that segment either.
func In(row model.Segment, err error) error {
	if segment.IsDamage(err) || errors.Is(err, segment.ErrNewerIndex) {
		return &Error{row, err}
	}
	return err
}

// Handler sets damaged objects aside.
type Handler struct {
	Compaction metadata.CompactionStore
	// Pause is how long the jobs of all brokers leave such an object alone.
	Pause  time.Duration
	Logger *slog.Logger
}

// SetAside deals with an *Error by postponing its object and logging that. It returns any other err as it is.
func (h Handler) SetAside(ctx context.Context, topic string, partition int32, err error) error {
	damaged, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	inUse, err := h.Compaction.PostponeObject(ctx, damaged.Row.ObjectKey, h.Pause)
	if inUse {
		h.Logger.Error("cannot rewrite a damaged segment; run `varve check --deep`",
			"topic", topic, "partition", partition, "error", damaged)
	}
	return err
}
