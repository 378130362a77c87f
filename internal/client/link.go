package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/metadata/model"
)

// ErrOutOfRange is the error of a fetch from below a log's start, or from beyond its end.
var ErrOutOfRange = kerr.OffsetOutOfRange

// ErrInvalidBatch is the error of an append that no later attempt can store.
var ErrInvalidBatch = kerr.InvalidRecord

var errNoImports = errors.New("it cannot import; --brokers must name a Varve whose brokers all have this release")

// Link is a set of connections of its own to a cluster, over which record batches move undecoded. A broker serves one
// connection's fetches one at a time, so work that is to run side by side takes a Link each.
type Link struct {
	client *Client
	kgo    *kgo.Client
}

// NewLink returns a Link that has not connected yet. The caller closes it.
func (c *Client) NewLink() (*Link, error) {
	versions := kversion.Stable()
	for key := range importapi.Keys {
		versions.SetMaxKeyVersion(key, importapi.MaxVersion)
	}
	link, err := c.NewKgoClient(
		kgo.ClientID(importapi.ClientName),
		kgo.SoftwareNameAndVersion(importapi.ClientName, "1"),
		kgo.MaxVersions(versions),
		kgo.BrokerMaxReadBytes(maxResponseBytes),
		kgo.RequestRetries(len(c.addresses)+3),
		kgo.RequestTimeoutOverhead(min(max(c.timeout, time.Second), 15*time.Minute)),
	)
	return &Link{client: c, kgo: link}, err
}

// Close ends the connections.
func (l *Link) Close() { l.kgo.Close() }

// send makes one attempt. After a failure it looks the brokers up again, since a node may have a new address.
func (l *Link) send(ctx context.Context, node int32, request kmsg.Request) (kmsg.Response, error) {
	if node == noLeader {
		return nil, reword(kerr.LeaderNotAvailable)
	}
	response, err := l.kgo.Broker(int(node)).Request(ctx, request)
	if err != nil {
		_, _ = l.kgo.Request(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	}
	return response, reword(err)
}

// Fetch asks one broker for the batches of partitions that it leads.
type Fetch struct {
	// Layout gives the leader, and the epochs and topic ids that the broker is to check.
	Layout Layout
	From   []FetchFrom
	// MaxBytes bounds the whole answer, except that its first batch comes whole.
	MaxBytes int
	// Wait lets the broker wait a moment for a first batch.
	Wait bool
	// Committed reads at read_committed.
	Committed bool
}

// FetchFrom is where to read in one partition.
type FetchFrom struct {
	model.TopicPartition
	Offset int64
}

// Fetched is the answer for one partition. If the broker has left the partition out, as Kafka does for a client that is
// over its quota, Answered is false and there is no error.
type Fetched struct {
	Answered bool
	Err      error
	Span
	StableEnd int64
	// Data is batches as the log holds them, in any record format. The last one may be cut short.
	Data    []byte
	Aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction
	// ByID says that the broker has checked the topic's id, as Kafka does from 3.1 on.
	ByID bool
	// Throttled says that a quota may have kept batches back.
	Throttled bool
}

// fetchByName is a fetch in a version that needs no topic ids.
type fetchByName struct{ *kmsg.FetchRequest }

const lastFetchByName = 12

// MaxVersion implements kmsg.Request.
func (fetchByName) MaxVersion() int16 { return lastFetchByName }

// lateAnswer is when an answer without batches stops meaning that there are none. A broker that has waited so much
// longer than it was asked to has given up on its storage, which the first release of Varve does without an error.
const lateAnswer = 8 * fetchWait

// Fetch makes one attempt, and returns an answer for each entry of f.From.
func (l *Link) Fetch(ctx context.Context, f Fetch) []Fetched {
	answers, began := make([]Fetched, len(f.From)), time.Now()
	raw, err := l.send(ctx, f.Layout.Leader(f.From[0].TopicPartition).Node, f.request())
	response, _ := raw.(*kmsg.FetchResponse)
	if err == nil {
		err = errorOf(response.ErrorCode, nil)
	}
	if err != nil {
		return slices.Repeat([]Fetched{{Err: err}}, len(f.From))
	}
	names, places := map[[16]byte]string{}, map[model.TopicPartition]int{}
	for i, from := range f.From {
		names[f.Layout.Topics[from.Topic].ID], places[from.TopicPartition] = from.Topic, i
	}
	for _, t := range response.Topics {
		name := cmp.Or(t.Topic, names[t.TopicID])
		for _, p := range t.Partitions {
			if i, asked := places[model.TopicPartition{Topic: name, Partition: p.Partition}]; asked {
				answers[i] = Fetched{
					Answered: true, Err: errorOf(p.ErrorCode, nil),
					Span: Span{Start: p.LogStartOffset, End: p.HighWatermark}, StableEnd: p.LastStableOffset,
					Data: p.RecordBatches, Aborted: p.AbortedTransactions,
					ByID: response.Version > lastFetchByName, Throttled: response.ThrottleMillis > 0,
				}
			}
		}
	}
	hasBatches := slices.ContainsFunc(answers, func(a Fetched) bool { return len(a.Data) > 0 })
	if !hasBatches && time.Since(began) > lateAnswer {
		for i, a := range answers {
			if a.Err == nil && !a.Throttled && f.From[i].Offset < a.End {
				answers[i].Err = reword(kerr.RequestTimedOut)
			}
		}
	}
	return answers
}

func (f Fetch) request() kmsg.Request {
	request := kmsg.NewPtrFetchRequest()
	request.MaxBytes = int32(f.MaxBytes)
	if f.Wait {
		request.MinBytes, request.MaxWaitMillis = 1, int32(fetchWait.Milliseconds())
	}
	if f.Committed {
		request.IsolationLevel = readCommitted
	}
	hasIDs := true
	for _, from := range f.From {
		id := f.Layout.Topics[from.Topic].ID
		hasIDs = hasIDs && id != [16]byte{}
		if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != from.Topic {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: from.Topic, TopicID: id})
		}
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = from.Partition, from.Offset, request.MaxBytes
		wanted.CurrentLeaderEpoch = f.Layout.Leader(from.TopicPartition).Epoch
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, wanted)
	}
	if !hasIDs {
		return fetchByName{request}
	}
	return request
}

// Appended is the outcome of an append to one partition.
type Appended struct {
	Err error
	// End is where the log ends, or -1 if the broker has not said.
	End int64
}

// Append makes one attempt, and returns an outcome for each of the request's partitions, in order.
func (l *Link) Append(ctx context.Context, node int32, request *importapi.AppendRequest) (outcomes []Appended) {
	count := 0
	for _, t := range request.Topics {
		count += len(t.Partitions)
	}
	raw, err := l.send(ctx, node, request)
	if err == nil {
		response := raw.(*importapi.AppendResponse)
		err = errorOf(response.ErrorCode, messageOf(response.ErrorMessage))
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				outcomes = append(outcomes, Appended{Err: errorOf(p.ErrorCode, messageOf(p.ErrorMessage)), End: p.End})
			}
		}
	}
	if err != nil || len(outcomes) != count {
		return slices.Repeat([]Appended{{Err: cmp.Or(err, errNoAcknowledgement), End: -1}}, count)
	}
	return outcomes
}

// Import is a topic's import as a broker describes it, and the error with which it has refused a request for it.
type Import struct {
	importapi.Topic
	Err error
}

// Control sends any import request but an append, and repeats it while it or one of its topics has a transient error.
func (l *Link) Control(ctx context.Context, request kmsg.Request) (imports []Import, err error) {
	err = call(ctx, l.client, l.kgo.Request, request, func(raw kmsg.Response) error {
		response := raw.(*importapi.TopicsResponse)
		again := errorOf(response.ErrorCode, messageOf(response.ErrorMessage))
		imports = nil
		for _, t := range response.Topics {
			refused := errorOf(t.ErrorCode, messageOf(t.ErrorMessage))
			if imports = append(imports, Import{Topic: t, Err: refused}); refused != nil && transient(refused) {
				again = cmp.Or(again, refused)
			}
		}
		return again
	})
	if err != nil && !transient(err) {
		if isVarve, askErr := l.IsVarve(ctx); askErr == nil && !isVarve {
			return nil, errNoImports
		}
	}
	return imports, err
}

// IsVarve reports whether the cluster has the import APIs, which the first release of Varve lacks.
func (l *Link) IsVarve(ctx context.Context) (bool, error) {
	offered, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, l.kgo)
	return err == nil && kversion.FromApiVersionsResponse(offered).HasKey(importapi.DescribeKey), reword(err)
}

func messageOf(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// Transient reports whether a later attempt may succeed where one has failed with err.
func Transient(err error) bool { return transient(err) }
