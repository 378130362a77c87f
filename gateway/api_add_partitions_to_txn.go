package gateway

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/gateway/transactions"
	"github.com/varvelog/varve/metadata/model"
)

// addPartitionsToTxnAPI adds all of its partitions or none. Versions 4 and 5 are
// what Kafka's brokers send each other.
func addPartitionsToTxnAPI() *api {
	return newAPI(kmsg.AddPartitionsToTxn, 3, (*Server).addPartitionsToTxn)
}

func (s *Server) addPartitionsToTxn(ctx context.Context, c *call, req *kmsg.AddPartitionsToTxnRequest) (*kmsg.AddPartitionsToTxnResponse, error) {
	resp := kmsg.NewPtrAddPartitionsToTxnResponse()
	topics := s.offsetTopics(c.gate, false)
	var enrolment transactions.Enrolment
	var err error
	for _, t := range req.Topics {
		outcomes := make([]kmsg.AddPartitionsToTxnResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: outcomes})
		for i, index := range t.Partitions {
			topic, code := topics.find(ctx, t.Topic, model.TopicID{}, index)
			if outcomes[i].Partition, outcomes[i].ErrorCode = index, code; topic == nil {
				err = kerr.OperationNotAttempted
			} else {
				enrolment.Partitions = append(enrolment.Partitions, topic.Partitions[index].ID)
			}
		}
	}
	if err == nil {
		err = s.coordinate(ctx, req.TransactionalID, func(ctx context.Context) error {
			_, err := s.transactions.Enrol(ctx, req.TransactionalID, model.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, enrolment)
			return err
		})
	}
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			t.Partitions[i].ErrorCode = cmp.Or(p.ErrorCode, transactionCode(err, req.Version >= 2))
		}
	}
	return resp, nil
}
