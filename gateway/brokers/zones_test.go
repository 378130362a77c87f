package brokers

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/gateway/api"
	"github.com/varvelog/varve/metadata/cluster"
	"github.com/varvelog/varve/metadata/model"
)

// nodesIn returns a node in each of the zones, with ids from 1. A dash stands for no zone.
func nodesIn(zones string) (nodes []Node) {
	for i, zone := range strings.Fields(zones) {
		b := &model.Broker{Session: uuid.New(), NodeID: int32(i + 1), Zone: strings.TrimPrefix(zone, "-")}
		nodes = append(nodes, Node{Session: b.Session, ID: b.NodeID, broker: b})
	}
	return nodes
}

func TestTheZoneInAClientID(t *testing.T) {
	view := &cluster.View{Brokers: []model.Broker{
		{Zone: "us-east-1a"}, {Zone: "us-east-1a-wl"}, {Zone: "Zone1"}, {},
	}}
	for id, want := range map[string]string{
		"varve_az=us-east-1a":                                    "us-east-1a",
		"billing,ws_az=us-east-1a,ws_pas=true":                   "us-east-1a",
		"billing_warpstream_az=us-east-1a_more":                  "us-east-1a",
		"automq_type=producer&automq_az=us-east-1a&automq_role=": "us-east-1a",
		"connector-producer-diskless_az=us-east-1a-0":            "us-east-1a",
		"app;varve_az=us-east-1a-StreamThread-1-consumer":        "us-east-1a",
		"varve_az=us-east-1a-wl-StreamThread-1-producer":         "us-east-1a-wl",
		"varve_az=us-east-1a|east->west|MirrorSourceConnector-0": "us-east-1a",
		"app VARVE_AZ = zone1 ":                                  "Zone1",
		"varve_az=zone10":                                        "zone10",
		"varve_az=us-east-1b,more":                               "us-east-1b",
		"aws_az=us-east-1a":                                      "",
		"varve_az=,varve_az":                                     "",
		"varve_az=${ZONE}":                                       "",
		"us-east-1a":                                             "",
	} {
		var c api.Client
		c.NoteClientID(id)
		must.Equal(t, "the zone of "+id, want, ZoneOf(view, &c))
	}
	for id, want := range map[string]string{"": "rack", "varve_az=nowhere": "rack", "varve_az=zone1": "Zone1"} {
		var c api.Client
		c.NoteClientID(id)
		c.NoteRack("rack")
		must.Equal(t, "with a rack, the zone of "+id, want, ZoneOf(view, &c))
	}
}

func TestStandInsShareTheOtherZonesEvenly(t *testing.T) {
	for perZone := 1; perZone <= 10; perZone++ {
		load := map[int32]int{}
		for id, standIn := range standIns(nodesIn(strings.Repeat("a b c ", perZone)+"-"), "A") {
			if load[standIn.NodeID]++; standIn.Zone != "a" || id%3 == 1 {
				t.Errorf("broker %d has the stand-in %+v", id, standIn)
			}
		}
		for id := 1; id < 3*perZone; id += 3 {
			must.Equal(t, "the load of broker "+strconv.Itoa(id), 2, load[int32(id)])
		}
	}
}

func TestFewStandInsChangeWhenABrokerGoes(t *testing.T) {
	nodes := nodesIn(strings.Repeat("a b c ", 10))
	before, changes := standIns(nodes, "a"), 0
	for gone := range nodes {
		for id, standIn := range standIns(slices.Delete(slices.Clone(nodes), gone, gone+1), "a") {
			if standIn != before[id] {
				changes++
			}
		}
	}
	if mean := changes / len(nodes); mean > len(before)/4 {
		t.Errorf("%d of %d stand-ins change on average", mean, len(before))
	}
}

func TestOnlyBrokersThatStayStandIn(t *testing.T) {
	nodes := nodesIn("a a a b")
	nodes[0].broker.Draining, nodes[1].broker.Lapsed = true, true
	must.Equal(t, "the stand-in", 3, standIns(nodes, "a")[4].NodeID)
	must.Equal(t, "stand-ins in a zone that is going", 0, len(standIns(slices.Delete(nodes, 2, 3), "a")))
}

func TestReplicaListsReachTheOtherZonesFirst(t *testing.T) {
	for _, tc := range []struct {
		zones     string
		factor    int16
		everyZone bool
		want      []int32
	}{
		{"- - -", 4, true, []int32{1, 2, 3, 1}},
		{"a a b c", 1, false, []int32{1}},
		{"a a b c", 1, true, []int32{1, 3, 4}},
		{"a A b c", 3, false, []int32{1, 3, 4}},
		{"a a b c", 5, true, []int32{1, 3, 4, 2, 1}},
	} {
		nodes, topic := nodesIn(tc.zones), &model.Topic{ReplicationFactor: tc.factor}
		ledByFirst := model.Partition{Leadership: model.Leadership{Leader: nodes[0].Session}}
		_, replicas, inSync := NewReplicaLists(nodes, tc.everyZone).Of(topic, ledByFirst)
		must.Equal(t, "the lists in "+tc.zones, [][]int32{tc.want, tc.want}, [][]int32{replicas, inSync})
	}
}

func TestEachSpellingOfAnIPIsItsOwnAndMeansTheSame(t *testing.T) {
	ip := netip.MustParseAddr("172.31.0.9")
	seen := map[string]bool{ip.String(): true}
	for id := int32(1); id < 4096; id++ {
		host, distinct := spellIP(ip, id)
		if !distinct || seen[host] {
			t.Fatalf("node %d is spelled %s", id, host)
		}
		seen[host] = true
		for i, part := range strings.Split(host, ".") {
			must.Equal(t, "a part of "+host, uint64(ip.As4()[i]), must.Get(strconv.ParseUint(part, 0, 8))(t))
		}
	}
	_, beyond := spellIP(ip, 4096)
	_, version6 := spellIP(netip.IPv6Loopback(), 1)
	_, short := spellName("b1", 2)
	must.Equal(t, "spellings that cannot be had", [3]bool{}, [3]bool{beyond, version6, short})
}
