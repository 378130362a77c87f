//go:build integration

package deploy_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/varvelog/varve/test/harness"
)

const (
	zoneLabel    = "topology.kubernetes.io/zone"
	accountToken = "the-account's-token"
)

// zoneOf gives each pod's node a zone of its own.
func zoneOf(ip string) string { return "zone-" + ip }

// startAPIServer serves the nodes to the service account, and publishes its authority as Kubernetes does.
func (r *release) startAPIServer() {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ip, found := strings.CutPrefix(req.URL.Path, "/api/v1/nodes/node-")
		if !found || req.Header.Get("Authorization") != "Bearer "+accountToken {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_, _ = fmt.Fprintf(w, `{"metadata": {"labels": {%q: %q}}}`, zoneLabel, zoneOf(ip))
	}))
	r.t.Cleanup(server.Close)
	r.apiServer = server.Listener.Addr().String()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	r.stored["kube-root-ca.crt"] = map[string]string{"ca.crt": string(authority)}
}

// checkZones checks that each pod has its node's zone as its rack.
func (r *release) checkZones(addr string, options ...kgo.Opt) {
	brokers, err := kadm.NewClient(newClient(r.t, addr, options...)).ListBrokers(harness.Context(r.t))
	check(r.t, err)
	for _, ip := range r.ips {
		inZone := func(b kadm.BrokerDetail) bool { return b.Rack != nil && *b.Rack == zoneOf(ip) }
		if !slices.ContainsFunc(brokers, inZone) {
			r.t.Errorf("no broker has the rack %s", zoneOf(ip))
		}
	}
}

func TestChartKeepsToZonesAsEachKubernetesAllows(t *testing.T) {
	t.Parallel()
	type outcome struct{ readsPod, readsNode, spreads, hasField, hasAnnotation bool }
	for _, tc := range []struct {
		version, values string
		want            outcome
	}{
		{"1.27.0", "", outcome{readsNode: true, spreads: true, hasAnnotation: true}},
		{"1.34.2-eks-1234", "", outcome{readsNode: true, spreads: true, hasField: true}},
		{"1.35.0-gke.100", "", outcome{readsPod: true, spreads: true, hasField: true}},
		{"1.34.0", "zoneSource: none", outcome{}},
	} {
		objects := render(t, tc.values, "--kube-version", tc.version)
		pod, inner := objects["Deployment"][0].Spec.Template.Spec, objects["Service"][0]
		got := outcome{
			readsPod:      strings.Contains(fmt.Sprint(pod.Containers[0].Env), zoneLabel),
			readsNode:     strings.Contains(fmt.Sprint(pod.Containers[0].Args), "--zone-from-node"),
			spreads:       strings.Contains(fmt.Sprint(pod.TopologySpreadConstraints), zoneLabel+" ScheduleAnyway"),
			hasField:      inner.Spec.TrafficDistribution == "PreferClose",
			hasAnnotation: inner.Metadata.Annotations["service.kubernetes.io/topology-mode"] == "Auto",
		}
		roles, bindings := objects["ClusterRole"], objects["ClusterRoleBinding"]
		if got != tc.want || (len(roles)+len(bindings) > 0) != tc.want.readsNode {
			t.Fatalf("on %s with %q: %+v and %d roles, want %+v", tc.version, tc.values, got, len(roles), tc.want)
		}
		if got.readsNode {
			bound := bindings[0].RoleRef.Name == roles[0].Metadata.Name
			granted := fmt.Sprint(roles[0].Rules, bindings[0].Subjects, bound)
			if want := "[{[nodes] [get]}] [{events-varve " + namespace + "}] true"; granted != want {
				t.Errorf("the role grants %s, want %s", granted, want)
			}
		}
	}
}
