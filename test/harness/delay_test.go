package harness

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestDelayHoldsBackEachRequestOfAConnectionAndKeepsItsBody(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer echo.Close()
	delays := map[string]time.Duration{http.MethodPut: 40 * time.Millisecond, http.MethodGet: 20 * time.Millisecond}
	proxy := StartDelay(t, echo.Listener.Addr().String(),
		Delays{Put: delays[http.MethodPut], Get: delays[http.MethodGet]})
	for _, size := range []int{10, 0, 3 << 20, 0, 5000} {
		method, body := http.MethodPut, make([]byte, size)
		if _, _ = rand.Read(body); size == 0 {
			method = http.MethodGet
		}
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+proxy.Addr+"/b/key",
			bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		response, err := echo.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(response.Body)
		response.Body.Close()
		if took := time.Since(began); err != nil || !bytes.Equal(got, body) || took < delays[method] {
			t.Errorf("%s of %d bytes: got %d bytes and %v after %v", method, size, len(got), err, took)
		}
	}
	puts := proxy.PutsSince(time.Time{})
	if len(puts) != 3 || puts[0].Path != "/b/key" || puts[0].Bytes != 10 || puts[2].Took < delays[http.MethodPut] {
		t.Fatalf("the timed PUTs are %+v, want the three that were sent", puts)
	}
	if later := proxy.PutsSince(puts[1].Arrived); len(later) != 2 {
		t.Errorf("the PUTs since the second are %+v, want two", later)
	}
}

func TestDelaySlowsTheSameShareOfPutsInEveryRun(t *testing.T) {
	delays := Delays{Put: 1, Get: 2, SlowPut: 3, SlowOneIn: 20}
	first, second := StartDelay(t, "", delays), StartDelay(t, "", delays)
	slow := 0
	for range 10_000 {
		delay := first.delayOf(http.MethodPut)
		if first.delayOf(http.MethodGet) != delays.Get || second.delayOf(http.MethodPut) != delay {
			t.Fatal("a GET was slow, or two proxies chose differently")
		}
		if delay == delays.SlowPut {
			slow++
		}
	}
	if slow < 450 || slow > 550 {
		t.Errorf("%d of 10,000 PUTs were slow, want about 500", slow)
	}
}
