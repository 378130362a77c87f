package gateway

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/gateway/coordinator"
	"github.com/varvelog/varve/gateway/group"
	"github.com/varvelog/varve/gateway/limit"
	"github.com/varvelog/varve/gateway/wire"
	"github.com/varvelog/varve/metadata/model"
)

// The limits that docs/reference/limits.md states.
const (
	produceFrameBytes = 100 << 20
	defaultFrameBytes = 4 << 20
	// briefFrameBytes is for requests that hold no list, and for all before a login.
	briefFrameBytes = 64 << 10

	// maxElements bounds what wire.CountElements finds in a request.
	maxElements = wire.MaxProduceElements

	maxDecompressedBytes = 256 << 20

	// A response holds no more than this, unless its first batch does.
	maxFetchBytes = 16 << 20
	// leanFetchBytes takes its place while memory is short.
	leanFetchBytes = 1 << 20

	// maxPipelined is how many requests of a connection may await their answers.
	maxPipelined = 512

	writeTimeout = 60 * time.Second

	// Clients give up on a request after 10 s or more, and should hear from us first.
	storageTimeout = 8 * time.Second
	// A request waits this long for its partitions to be loaded.
	loadTimeout = 3 * time.Second
)

// briefAPIs are held to briefFrameBytes.
var briefAPIs = []kmsg.Key{
	kmsg.Heartbeat, kmsg.InitProducerID, kmsg.AddOffsetsToTxn, kmsg.EndTxn, kmsg.DescribeCluster, kmsg.ListGroups,
}

// limitNames are those of the limits that other packages keep.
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

// noteLimit returns err, and logs it if it says that the client has passed a limit.
func (s *Server) noteLimit(c *call, err error) error {
	if err == nil {
		return nil
	}
	for sentinel, name := range limitNames {
		if errors.Is(err, sentinel) {
			s.limitLog.Report(c.host, limit.Passed(name, "%.500v", err))
		}
	}
	return err
}
