package bucket_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func withoutKeys(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// assumeRoleAt sets the variables of a pod that has a role, with sts in the place of Amazon's.
func assumeRoleAt(t *testing.T, sts http.HandlerFunc) {
	withoutKeys(t)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/varve")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", fileWith(t, secretKey))
	t.Setenv("AWS_REGION", "us-east-1")
	t.Setenv("AWS_ENDPOINT_URL_STS", serve(t, sts))
}

func TestExplainADenialBySTS(t *testing.T) {
	const denial = "Not authorized to perform sts:AssumeRoleWithWebIdentity"
	assumeRoleAt(t, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>"+denial+
			"</Message></Error></ErrorResponse>")
	})
	_ = checkStartUp(t, "s3://"+bucketName+"?endpoint="+serve(t, fakeS3(t)), denial)
}

// The SDK's error quotes all that such a process printed.
func TestExplainDoesNotQuoteACredentialProcess(t *testing.T) {
	withoutKeys(t)
	t.Setenv("AWS_CONFIG_FILE", fileWith(t, "[default]\ncredential_process = echo "+secretKey+"\n"))
	_ = checkStartUp(t, "s3://"+bucketName+"?endpoint="+serve(t, fakeS3(t)), "credential_process")
}

func TestExpiredCredentialsAreReplaced(t *testing.T) {
	var issued atomic.Int64
	assumeRoleAt(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>KEY%d</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>
<Expiration>%s</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`,
			issued.Add(1), time.Now().Add(12*time.Hour).UTC().Format(time.RFC3339))
	})
	store := fakeS3(t)
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Authorization"), "KEY1/") {
			refuse(http.StatusBadRequest, "ExpiredToken")(w, r, store)
			return
		}
		store.ServeHTTP(w, r)
	}))
	put(t, open(t, "s3://"+bucketName+"?endpoint="+server), "object", objectData)
	if got := issued.Load(); got != 2 {
		t.Errorf("STS was asked %d times, want twice", got)
	}
}
