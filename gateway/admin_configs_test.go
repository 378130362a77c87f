package gateway_test

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/internal/broker/brokertest"
)

type settingEdit = kmsg.IncrementalAlterConfigsRequestResourceConfig

func (a adminConn) describe(
	version int16,
	resources ...kmsg.DescribeConfigsRequestResource,
) []kmsg.DescribeConfigsResponseResource {
	req := &kmsg.DescribeConfigsRequest{Version: version, Resources: resources}
	return brokertest.Do[*kmsg.DescribeConfigsResponse](a.conn, req).Resources
}

var ordersResource = kmsg.DescribeConfigsRequestResource{
	ResourceType: kmsg.ConfigResourceTypeTopic,
	ResourceName: "orders",
}

// wantOverrides checks both ways of marking a default: version 0's and the later one.
func (a adminConn) wantOverrides(want map[string]string) {
	a.t.Helper()
	for _, version := range []int16{0, 4} {
		got := map[string]string{}
		for _, c := range a.describe(version, ordersResource)[0].Configs {
			if !c.IsDefault && c.Source != kmsg.ConfigSourceDefaultConfig {
				got[c.Name] = *c.Value
			}
		}
		if !maps.Equal(got, want) {
			a.t.Errorf("version %d: overrides are %v, want %v", version, got, want)
		}
	}
}

func (a adminConn) edit(edits ...settingEdit) int16 {
	req := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders", Configs: edits},
	}}
	return brokertest.Do[*kmsg.IncrementalAlterConfigsResponse](a.conn, req).Resources[0].ErrorCode
}

func TestSettingsChangedOnOneBrokerShowOnAnother(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	writer, reader := dialAdmin(t, c.Start()), dialAdmin(t, c.Start())
	writer.mustCreate("orders", 1, kmsg.CreateTopicsRequestTopicConfig{Name: "retention.ms", Value: new(" 5 ")})
	reader.wantOverrides(map[string]string{"retention.ms": "5"})

	writer.want("append and delete", writer.edit(
		settingEdit{Name: "cleanup.policy", Op: kmsg.IncrementalAlterConfigOpAppend, Value: new("compact")},
		settingEdit{Name: "retention.ms", Op: kmsg.IncrementalAlterConfigOpDelete},
	), nil)
	reader.wantOverrides(map[string]string{"cleanup.policy": "delete,compact"})

	good := settingEdit{Name: "segment.ms", Value: new("6")}
	writer.want(
		"illegal value",
		writer.edit(good, settingEdit{Name: "retention.ms", Value: new("soon")}),
		kerr.InvalidConfig,
	)
	writer.want("null value", writer.edit(good, settingEdit{Name: "retention.ms"}), kerr.InvalidRequest)
	writer.want("repeated name", writer.edit(good, good), kerr.InvalidRequest)
	replace := &kmsg.AlterConfigsRequest{ValidateOnly: true, Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "orders",
		Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: good.Name, Value: good.Value}},
	}}}
	writer.want(
		"validate only",
		brokertest.Do[*kmsg.AlterConfigsResponse](writer.conn, replace).Resources[0].ErrorCode,
		nil,
	)
	reader.wantOverrides(map[string]string{"cleanup.policy": "delete,compact"})

	replace.ValidateOnly = false
	writer.want("replace", brokertest.Do[*kmsg.AlterConfigsResponse](writer.conn, replace).Resources[0].ErrorCode, nil)
	reader.wantOverrides(map[string]string{"segment.ms": "6"})
}

func TestConcurrentEditsAllLand(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	brokers := []*brokertest.Broker{c.Start(), c.Start()}
	a := dialAdmin(t, brokers[0])
	a.mustCreate("orders", 1)
	want := map[string]string{
		"retention.ms":    "1",
		"retention.bytes": "2",
		"segment.ms":      "3",
		"flush.ms":        "4",
		"flush.messages":  "5",
	}
	var editors sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(want)) {
		editor := dialAdmin(t, brokers[i%2])
		editors.Go(func() { editor.want(name, editor.edit(settingEdit{Name: name, Value: new(want[name])}), nil) })
	}
	editors.Wait()
	a.wantOverrides(want)
}

func TestChangedLimitBindsTheNextBatch(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t)
	a := dialAdmin(t, b)
	a.mustCreate("orders", 1)
	a.want("lower the limit", a.edit(settingEdit{Name: "max.message.bytes", Value: new("10")}), nil)
	if err := b.Client().ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr(); !errors.Is(
		err,
		kerr.MessageTooLarge,
	) {
		t.Errorf("produce: got %v, want MESSAGE_TOO_LARGE", err)
	}
}

func TestAnyBrokerDescribesAnother(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t)
	a := dialAdmin(t, c.Start())
	c.Start()
	broker := func(id string) kmsg.DescribeConfigsRequestResource {
		return kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeBroker,
			ResourceName: id,
			ConfigNames:  []string{"node.id"},
		}
	}
	results := a.describe(4, broker("2"), broker("3"))
	if configs := results[0].Configs; len(configs) != 1 || *configs[0].Value != "2" || !configs[0].ReadOnly {
		t.Errorf("broker 2 has %+v", configs)
	}
	a.want("describe a missing broker", results[1].ErrorCode, kerr.InvalidRequest)
}

func TestRepeatedDescriptionsAreBounded(t *testing.T) {
	t.Parallel()
	a := dialAdmin(t, brokertest.Start(t))
	a.mustCreate("orders", 1)
	results := a.describe(4, slices.Repeat([]kmsg.DescribeConfigsRequestResource{ordersResource}, 1002)...)
	a.want("last within the bound", results[1000].ErrorCode, nil)
	a.want("first beyond it", results[1001].ErrorCode, kerr.InvalidRequest)
}
