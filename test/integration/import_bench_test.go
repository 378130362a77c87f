package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/record"
	"github.com/varvelog/varve/base/record/recordtest"
	"github.com/varvelog/varve/gateway/importapi"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// bulkLoad sends the same batches of 16 KiB or more through Produce or ImportAppend. Each connection has a share of the
// partitions, and several requests in flight.
type bulkLoad struct {
	partitions, requests int
	batch                record.Batch
}

const (
	bulkConnections  = 4
	bulkInFlight     = 4
	bulkRequestBytes = 3 << 20
)

func newBulkLoad(partitions, bytes int) bulkLoad {
	const recordBytes = 1 << 10
	value := make([]byte, recordBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It cannot fail.
	records := min(max(16, bulkRequestBytes/recordBytes/(partitions/bulkConnections)), 1000)
	items := slices.Repeat([]recordtest.Item{{Value: value, Timestamp: time.Now().UnixMilli()}}, records)
	batch := recordtest.Build(recordtest.Spec{}, items...)
	return bulkLoad{partitions, bytes / bulkRequestBytes / bulkConnections, batch}
}

// run returns the bytes that were stored in a second. request is given some partitions, and the offset of each.
func (l bulkLoad) run(b *testing.B, broker *brokertest.Broker, request func([]int32, []int64) kmsg.Request) float64 {
	share, perRequest := l.partitions/bulkConnections, bulkRequestBytes/len(l.batch)+1
	perRequest = min(perRequest, share)
	began := time.Now()
	var connections sync.WaitGroup
	for c := range bulkConnections {
		conn := broker.Dial()
		connections.Go(func() {
			var sent []kmsg.Request
			for n := 0; n < l.requests || len(sent) > 0; n++ {
				if n < l.requests {
					partitions, offsets := make([]int32, perRequest), make([]int64, perRequest)
					for i := range perRequest {
						turn := n*perRequest + i
						partitions[i], offsets[i] = int32(c*share+turn%share), int64(turn/share)*int64(l.batch.Count())
					}
					sent = append(sent, request(partitions, offsets))
					conn.Send(sent[len(sent)-1])
				}
				if len(sent) == bulkInFlight || n >= l.requests {
					if resp, err := conn.Receive(sent[0]); err != nil || len(codesIn(resp)) > 0 {
						b.Errorf("a request failed: %v, %v", err, codesIn(resp))
						return
					}
					sent = sent[1:]
				}
			}
		})
	}
	connections.Wait()
	return float64(bulkConnections*l.requests*perRequest*len(l.batch)) / time.Since(began).Seconds()
}

// measure loads a new topic of a new broker, which is promoted first unless it is to be imported into.
func (l bulkLoad) measure(b *testing.B, imports bool) float64 {
	broker := brokertest.Start(b)
	defer broker.Kill()
	conn := broker.Dial()
	id := tryBegin(b, conn, sourceTopic(int32(l.partitions))).TopicID
	if imports {
		awaitAllServed(b, conn, l.partitions)
		return l.run(b, broker, func(partitions []int32, offsets []int64) kmsg.Request {
			t := importapi.AppendTopic{TopicID: id}
			for i, index := range partitions {
				batch := at(offsets[i], slices.Clone(l.batch))
				t.Partitions = append(t.Partitions, importapi.AppendPartition{
					Partition: index, From: offsets[i], End: batch.EndOffset(), Batches: batch,
				})
			}
			return &importapi.AppendRequest{Topics: []importapi.AppendTopic{t}}
		})
	}
	promotion := importapi.PromoteTopic{Topic: importedName, TopicID: id, Ends: make([]int64, l.partitions)}
	untilAnswered(b, conn, &importapi.PromoteRequest{Topics: []importapi.PromoteTopic{promotion}})
	awaitAllServed(b, conn, l.partitions)
	return l.run(b, broker, func(partitions []int32, _ []int64) kmsg.Request {
		t := kmsg.ProduceRequestTopic{Topic: importedName}
		for _, index := range partitions {
			t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{
				Partition: index, Records: slices.Clone(l.batch),
			})
		}
		return &kmsg.ProduceRequest{Version: usualProduce, Acks: -1, Topics: []kmsg.ProduceRequestTopic{t}}
	})
}

func awaitAllServed(b *testing.B, conn *brokertest.Conn, partitions int) {
	asked := kmsg.ListOffsetsRequestTopic{Topic: importedName}
	for index := range int32(partitions) {
		latest := kmsg.ListOffsetsRequestTopicPartition{Partition: index, Timestamp: -1}
		asked.Partitions = append(asked.Partitions, latest)
	}
	req := &kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}}
	brokertest.Eventually(b, "the partitions are served", func() bool { return len(codesIn(do(conn, req))) == 0 })
}

// BenchmarkImportAppend compares the two ways into a broker, without a source or the command.
func BenchmarkImportAppend(b *testing.B) {
	widths, bytes := []int{12, 5000}, 256<<20
	if testing.Short() {
		widths, bytes = []int{12}, bulkRequestBytes*bulkConnections
	}
	for _, partitions := range widths {
		b.Run(fmt.Sprint(partitions, "-partitions"), func(b *testing.B) {
			load := newBulkLoad(partitions, bytes)
			var produced, imported float64
			for b.Loop() {
				produced, imported = produced+load.measure(b, false), imported+load.measure(b, true)
			}
			b.ReportMetric(imported/float64(b.N)/1e6, "imported-MB/s")
			b.ReportMetric(imported/produced, "of-produce")
		})
	}
}
