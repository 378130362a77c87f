package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/base/quantity"
	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/internal/client"
)

const (
	maxClients    = 10_000
	maxRate       = 1_000_000_000
	maxBatchBytes = 64 << 20
	maxInFlight   = 4 << 30
	maxLinger     = time.Minute
	// batchOverhead is an upper bound of the bytes that a batch adds to its only record.
	batchOverhead = 512
)

// Config describes a run. Errors name its fields by their flags.
type Config struct {
	Cluster *client.Client
	// Topic must exist, unless Create is set. With Temporary, the run makes a topic of its own and then deletes it.
	Topic             string
	Create, Temporary bool
	// Partitions, if it is not nil, is the number that the topic must have, or is created with.
	Partitions *int
	// Producers and Consumers are numbers of clients, each with connections of its own. Without producers, the
	// consumers read what the topic already holds.
	Producers, Consumers int

	// Rate is records a second over all producers, or 0 for as many as the cluster takes.
	Rate int64
	// The run ends at the first of Records and Duration that is not 0, or with its context.
	Records  int64
	Duration time.Duration
	// Warmup is the first part of the run, whose records are left out of the latencies.
	Warmup time.Duration

	RecordBytes, BatchBytes int64
	// InFlightBytes bounds the records that await an acknowledgement, over all producers.
	InFlightBytes int64
	Linger        time.Duration
	Compression   string

	// Timeout is how long the run may go without progress.
	Timeout time.Duration
	// Progress, if not nil, is called a few times a second.
	Progress func(Result)
}

// validate reports the first setting that no run could follow.
func (c Config) validate() error {
	_, codecErr := record.ParseCodec(c.Compression)
	switch {
	case min(c.Producers, c.Consumers) < 0 || max(c.Producers, c.Consumers) > maxClients:
		return fmt.Errorf("--producers and --consumers must be from 0 to %d", maxClients)
	case c.Producers+c.Consumers == 0:
		return errors.New("--producers and --consumers are both 0, which leaves nothing to do")
	case c.Rate < 0 || c.Rate > maxRate:
		return fmt.Errorf("--rate must be from 0 to %d records a second", maxRate)
	case c.Records < 0 || c.Duration < 0 || c.Warmup < 0:
		return errors.New("--records, --duration and --warmup cannot be negative")
	case c.Producers == 0 && c.Rate > 0:
		return errors.New("--rate paces producers, and --producers is 0")
	case c.Duration > 0 && c.Warmup >= c.Duration:
		return errors.New("--warmup is part of --duration, and must be shorter")
	case c.RecordBytes < stampBytes:
		return fmt.Errorf("--record-size must be at least %d bytes, which the checks need", stampBytes)
	case c.BatchBytes > maxBatchBytes:
		return fmt.Errorf("--batch-size must be at most %v", quantity.Size(maxBatchBytes))
	case c.RecordBytes > c.BatchBytes-batchOverhead:
		return fmt.Errorf("--batch-size must exceed --record-size by at least %d bytes", batchOverhead)
	case c.InFlightBytes > maxInFlight:
		return fmt.Errorf("--in-flight must be at most %v", quantity.Size(maxInFlight))
	case c.InFlightBytes < c.RecordBytes*int64(c.Producers):
		return errors.New("--in-flight must hold at least one record for each producer")
	case c.Linger < 0 || c.Linger > maxLinger:
		return fmt.Errorf("--linger must be from 0s to %v", quantity.Duration(maxLinger))
	case codecErr != nil:
		return fmt.Errorf("--compression must be none, gzip, snappy, lz4 or zstd, and not %.40q", c.Compression)
	case c.Temporary && c.Producers == 0:
		return errors.New("--producers 0 reads an existing topic; write 'varve bench TOPIC --producers 0'")
	}
	return nil
}

func (c Config) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return c.Cluster.NewKgoClient(append(options, kgo.ClientID("varve-bench"))...)
}
