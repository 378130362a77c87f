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
	addr := StartDelay(t, echo.Listener.Addr().String(), delays[http.MethodPut], delays[http.MethodGet])
	for _, size := range []int{10, 0, 3 << 20, 0, 5000} {
		method, body := http.MethodPut, make([]byte, size)
		if _, _ = rand.Read(body); size == 0 {
			method = http.MethodGet
		}
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+addr, bytes.NewReader(body))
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
}
