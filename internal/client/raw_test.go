package client

import (
	"bytes"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestANameTooLongForTheProtocolIsRefusedBeforeItIsSent(t *testing.T) {
	request := rawRequest{
		request: &kmsg.DescribeGroupsRequest{Groups: []string{strings.Repeat("g", 1<<15)}},
		offered: true,
	}
	var conn bytes.Buffer
	if _, err := request.RawExchange(&conn); err == nil || !strings.Contains(err.Error(), "32,767") {
		t.Errorf("got %v", err)
	}
}
