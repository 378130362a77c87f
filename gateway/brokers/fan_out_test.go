package brokers

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/base/testkit/must"
)

// ask is one request to a cluster of three nodes.
type ask struct {
	// atMillis is when it arrives, and closesAtMillis, if set, when its connection closes.
	atMillis, closesAtMillis int
	connection               int64
	question                 byte
	neverInTurn              bool
	wantsList                bool
}

func TestWhichRequestsGetTheList(t *testing.T) {
	for name, asks := range map[string][]ask{
		"a client asks every node at once, twice": {
			{connection: 2},
			{atMillis: 300, connection: 1, wantsList: true},
			{atMillis: 700, connection: 3},
			{atMillis: 1201, connection: 3},
			{atMillis: 1202, connection: 2},
			{atMillis: 1203, connection: 1, wantsList: true},
		},
		"a client asks the nodes in turn, twice": {
			{connection: 1, wantsList: true},
			{atMillis: 501, connection: 2},
			{atMillis: 1400, connection: 3},
			{atMillis: 1901, connection: 2, wantsList: true},
			{atMillis: 2402, connection: 1},
			{atMillis: 2903, connection: 3},
		},
		"another client asks in turn right after the first": {
			{connection: 1, wantsList: true},
			{atMillis: 501, connection: 2},
			{atMillis: 1002, connection: 3},
			{atMillis: 1503, connection: 4, wantsList: true},
		},
		"a client asks one node again": {
			{connection: 1, wantsList: true}, {atMillis: 501, connection: 1, wantsList: true},
		},
		"a client comes back on a new connection": {
			{connection: 1, closesAtMillis: 600, wantsList: true}, {atMillis: 601, connection: 2, wantsList: true},
		},
		"a client asks again much later": {
			{connection: 1, wantsList: true}, {atMillis: 1001, connection: 2, wantsList: true},
		},
		"two exporters ask one node each": {
			{connection: 1, neverInTurn: true, wantsList: true},
			{atMillis: 501, connection: 2, neverInTurn: true, wantsList: true},
		},
		"too few ask at once": {
			{connection: 1, wantsList: true},
			{atMillis: 1, connection: 2, wantsList: true},
			{atMillis: 502, connection: 3, wantsList: true},
		},
		"two alike clients ask every node at once": {
			{connection: 1, wantsList: true},
			{atMillis: 1, connection: 4, wantsList: true},
			{atMillis: 2, connection: 2, wantsList: true},
			{atMillis: 3, connection: 5, wantsList: true},
			{atMillis: 4, connection: 3, wantsList: true},
			{atMillis: 5, connection: 6, wantsList: true},
		},
		"two unlike clients ask every node at once": {
			{connection: 1, wantsList: true},
			{connection: 2},
			{connection: 3},
			{connection: 4, question: 1, wantsList: true},
			{connection: 5, question: 1},
			{connection: 6, question: 1},
		},
		"a connection breaks, and its request is sent again": {
			{connection: 1, closesAtMillis: 10, wantsList: true},
			{atMillis: 1, connection: 2, wantsList: true},
			{atMillis: 20, connection: 3, wantsList: true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				detector, want, got := newFanOutDetector(), make([]bool, len(asks)), make([]bool, len(asks))
				var all sync.WaitGroup
				for i, a := range asks {
					closed := make(chan struct{})
					if a.closesAtMillis > 0 {
						time.AfterFunc(time.Duration(a.closesAtMillis)*time.Millisecond, func() { close(closed) })
					}
					all.Go(func() {
						time.Sleep(time.Duration(a.atMillis) * time.Millisecond)
						want[i], got[i] = a.wantsList, detector.getsList(t.Context(), listRequest{
							Question: question{a.question}, Nodes: 3,
							Connection: a.connection, Closed: closed, NeverInTurn: a.neverInTurn,
						})
					})
				}
				all.Wait()
				must.Equal(t, "which requests get the list", want, got)
			})
		})
	}
}
