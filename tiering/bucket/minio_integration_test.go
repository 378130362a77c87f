//go:build integration

package bucket_test

import (
	"errors"
	"testing"

	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/tiering/bucket"
)

func TestContractOnMinIO(t *testing.T) {
	for _, driver := range []harness.Driver{harness.DriverS3, harness.DriverMinIO} {
		t.Run(string(driver), func(t *testing.T) {
			server := harness.StartMinIO(t)
			at := func(prefix string) string { return driver.URL(server.Addr, harness.BucketName+"/"+prefix) }

			t.Setenv("AWS_ACCESS_KEY_ID", harness.AccessKey)
			if err := checkStartUp(t, at(""), "refused the credentials"); !errors.Is(err, bucket.ErrDenied) {
				t.Errorf("%v is not ErrDenied", err)
			}
			t.Setenv("AWS_SECRET_ACCESS_KEY", harness.SecretKey)
			if err := checkStartUp(t, driver.URL(server.Addr, "absent"), `no bucket named "absent"`); !errors.Is(
				err,
				bucket.ErrNoBucket,
			) {
				t.Errorf("%v is not ErrNoBucket", err)
			}

			runContract(t, at)
			refusesWrongChecksum(t, open(t, at("checksum")))
		})
	}
}
