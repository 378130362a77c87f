package client

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestALongWaitIsAnnouncedOnce(t *testing.T) {
	for failures, want := range map[int]string{
		3:  "",
		20: "Still trying, for up to 30s: the coordinator is not ready (Kafka error 14).",
	} {
		synctest.Test(t, func(t *testing.T) {
			var said strings.Builder
			c := &Client{timeout: 30 * time.Second, notify: func(message string) { said.WriteString(message) }}
			err := c.retry(t.Context(), func(context.Context) error {
				if failures--; failures < 0 {
					return nil
				}
				return kerr.CoordinatorLoadInProgress
			})
			if err != nil || said.String() != want {
				t.Errorf("got %v and %q, want %q", err, &said, want)
			}
		})
	}
}

func TestANameTooLongForTheProtocolIsRefusedBeforeItIsSent(t *testing.T) {
	_, err := new(Client).DescribeGroup(t.Context(), strings.Repeat("g", 1<<15))
	if err == nil || !strings.Contains(err.Error(), "32,767") {
		t.Errorf("got %v", err)
	}
}
