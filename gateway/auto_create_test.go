package gateway_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

// demand asks for a topic as a client that allows its creation.
func (a adminConn) demand(version int16, name string) int16 {
	req := &kmsg.MetadataRequest{
		Version:                version,
		AllowAutoTopicCreation: true,
		Topics:                 []kmsg.MetadataRequestTopic{{Topic: &name}},
	}
	return brokertest.Do[*kmsg.MetadataResponse](a.conn, req).Topics[0].ErrorCode
}

func TestCheckingADeletionDoesNotUndoIt(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	deleter, checker := dialAdmin(t, b), dialAdmin(t, b)
	deleter.want("first demand", deleter.demand(12, "orders"), nil)
	for _, version := range []int16{1, 6, 12} {
		req := &kmsg.DeleteTopicsRequest{TopicNames: []string{"orders"}}
		deleter.want("delete", brokertest.Do[*kmsg.DeleteTopicsResponse](deleter.conn, req).Topics[0].ErrorCode, nil)
		checker.want("check", checker.demand(version, "orders"), kerr.UnknownTopicOrPartition)
		if topics := checker.leaders(); len(topics) != 0 {
			t.Fatalf("version %d: the check left topics %v", version, topics)
		}
		checker.want("ask again", checker.demand(version, "orders"), nil)
	}
}

func TestKafkasInternalTopicsAreNotCreatedOnDemand(t *testing.T) {
	t.Parallel()
	a := dialAdmin(t, brokertest.Start(t))
	for _, name := range []string{"__consumer_offsets", "__transaction_state", "__share_group_state"} {
		a.want(name, a.demand(12, name), kerr.UnknownTopicOrPartition)
	}
	a.want("another name with underscores", a.demand(12, "__mine"), nil)
	if topics := a.leaders(); len(topics) != 1 {
		t.Errorf("the topics are %v", topics)
	}
}
