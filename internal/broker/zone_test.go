package broker_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/broker"
	"github.com/varvelog/varve/internal/broker/brokertest"
)

// rackOfOnly returns the rack of a cluster's one broker, or "none".
func rackOfOnly(b *brokertest.Broker) string {
	described := brokertest.Do[*kmsg.MetadataResponse](b.Dial(), &kmsg.MetadataRequest{Version: 12})
	if rack := described.Brokers[0].Rack; rack != nil {
		return *rack
	}
	return "none"
}

func TestAZoneIsTakenAsPeopleTypeIt(t *testing.T) {
	t.Parallel()
	cluster := brokertest.NewCluster(t)
	for _, zone := range []string{"eu west", "eu-west-", "a,b", "zône", strings.Repeat("a", 64)} {
		if _, err := cluster.TryStart(brokertest.InZone(zone)); err == nil || !strings.Contains(err.Error(), "--zone") {
			t.Errorf("the zone %q gave %v", zone, err)
		}
	}
	must.Equal(t, "the rack", "EU-west_1.a", rackOfOnly(cluster.Start(brokertest.InZone(" EU-west_1.a\r\n"))))
}

func TestAZoneIsReadFromTheKubernetesNode(t *testing.T) {
	t.Parallel()
	var failed atomic.Bool
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch node := path.Base(r.URL.Path); {
		case r.Header.Get("Authorization") != "Bearer sesame" || node == "forbidden":
			w.WriteHeader(http.StatusForbidden)
		case node == "late" && !failed.Swap(true):
			w.WriteHeader(http.StatusServiceUnavailable)
		case node == "unlabelled":
			_, _ = fmt.Fprint(w, `{"metadata": {"name": "unlabelled"}}`)
		default:
			_, _ = fmt.Fprint(w, `{"metadata": {"labels": {"topology.kubernetes.io/zone": "eu-west-1b"}}}`)
		}
	}))
	t.Cleanup(api.Close)
	folder := t.TempDir()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})
	must.Succeed(t, os.WriteFile(filepath.Join(folder, "ca.crt"), authority, 0o600))
	must.Succeed(t, os.WriteFile(filepath.Join(folder, "token"), []byte("sesame\n"), 0o600))
	onNode := func(url string) brokertest.Option {
		return func(c *broker.Config) { c.Node = broker.Node{URL: url, Credentials: folder} }
	}

	plain := strings.Replace(api.URL, "https:", "http:", 1)
	if _, err := brokertest.NewCluster(t).TryStart(onNode(plain)); err == nil {
		t.Error("the token may be sent in plain text")
	}
	for _, tc := range []struct{ node, flag, want string }{
		{"late", "", "eu-west-1b"}, {"labelled", "mine", "mine"}, {"unlabelled", "", "none"}, {"forbidden", "", "none"},
	} {
		t.Run(tc.node, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t, onNode(api.URL+"/api/v1/nodes/"+tc.node), brokertest.InZone(tc.flag))
			must.Equal(t, "the rack", tc.want, rackOfOnly(b))
		})
	}
}
