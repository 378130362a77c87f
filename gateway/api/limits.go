package api

import (
	"errors"
	"time"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/metadata/model"
)

// These limits are stated in docs/reference/limits.md.
const (
	ProduceFrameBytes = 100 << 20
	DefaultFrameBytes = 4 << 20
	smallFrameBytes   = 64 << 10
	// MaxResponseBytes covers any Fetch response, since no batch is larger than the request that brought it.
	MaxResponseBytes = ProduceFrameBytes + DefaultFrameBytes

	// WriteTimeout is how long a client or a peer may take to read one message.
	WriteTimeout = 60 * time.Second

	// StorageTimeout bounds a request's wait for Postgres or the bucket. Clients give up after 10 s or more, and should
	// get an answer first.
	StorageTimeout = 8 * time.Second
	// LoadTimeout bounds a request's wait for a fresh view of the cluster, or for its partitions to be loaded.
	LoadTimeout = 3 * time.Second
)

// limitNames gives the name of the limit behind each of these errors, which other packages enforce.
var limitNames = map[error]string{
	model.ErrTooManyTopics:       "topics",
	model.ErrTooManyPartitions:   "partitions",
	model.ErrTooManyTransactions: "transactional-ids",
	coordinator.ErrTooManyGroups: "groups",
	coordinator.ErrOffsetsFull:   "group-offsets",
	coordinator.ErrGroupsFull:    "group-members",
	group.ErrFull:                "group-size",
	record.ErrTooLarge:           "batch-size",
}

// NoteLimit returns err. If err says that the client has exceeded a limit, it also logs and counts that.
func (c *Client) NoteLimit(err error) error {
	if err == nil {
		return nil
	}
	for sentinel, name := range limitNames {
		if errors.Is(err, sentinel) {
			c.LimitLog.Report(c.Host, limit.Exceeded(name, "%.500v", err))
		}
	}
	return err
}
