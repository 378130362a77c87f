package metadata_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/metadata"
)

func TestAMistakeInTheURLIsNamed(t *testing.T) {
	for option, want := range map[string]string{
		"sslmode=verify-full&sslrootcert=/missing/ca.pem": "/missing/ca.pem",
		"sslmode=required":             "sslmode is invalid",
		"target_session_attrs=writing": "target_session_attrs",
		"hostaddr=127.0.0.1":           "give the address as the host",
		"gssencmode=require":           "use sslmode",
	} {
		_, err := metadata.Open(t.Context(), "postgres://varve:hunter2@127.0.0.1:1/varve?"+option)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%s gave %q, want %q and no password", option, text, want)
		}
	}
}

func TestURLsAsPsqlTakesThem(t *testing.T) {
	url := pgtest.URL(t) + "&keepalives=1&keepalives_idle=30&gssencmode=disable&target_session_attrs=read-write"
	must.Get(metadata.Open(t.Context(), url))(t).Close()

	readOnly := must.Get(metadata.OpenReadOnly(t.Context(), url))(t)
	defer readOnly.Close()
	must.Succeed(t, readOnly.Identity.RequireCluster(t.Context()))
	if _, err := readOnly.Transactions.NewProducerID(t.Context()); !strings.Contains(fmt.Sprint(err), "read-only") {
		t.Errorf("a write to a read-only store gave %v", err)
	}
}
