package limit_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/varvelog/varve/gateway/limit"
)

func TestTheLogNamesEachLimitAndIsNotFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		counted := map[string]int{}
		log := limit.NewLog(slog.New(slog.NewTextHandler(&out, nil)), func(name string) { counted[name]++ })
		for range 1001 {
			log.Report("192.0.2.1", limit.Exceeded("first", "too many"))
			log.Report("192.0.2.1", limit.Exceeded("second", "too many"))
			time.Sleep(5 * time.Millisecond)
		}
		if counted["first"] != 1001 || counted["second"] != 1001 {
			t.Errorf("counted %v, want 1001 of each", counted)
		}
		for text, want := range map[string]int{"\n": 4, "limit=first": 2, "limit=second": 2, "lines_omitted=999": 2} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is there %d times, want %d:\n%s", text, got, want, &out)
			}
		}
	})
}
