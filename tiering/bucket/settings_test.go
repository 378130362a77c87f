package bucket_test

import (
	"io"
	"net/http"
	"reflect"
	"testing"

	"github.com/varvelog/varve/tiering/bucket"
)

// These are the forms that MinIO does not store, and so test/system/deploy cannot try.
func TestRulesAsAmazonWritesThem(t *testing.T) {
	const reply = `<LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
<Rule><ID>old form</ID><Prefix>prod/packs/</Prefix><Status>Enabled</Status>
  <Expiration><Days>1</Days></Expiration></Rule>
<Rule><ID>old form elsewhere</ID><Prefix>test/</Prefix><Status>Enabled</Status>
  <Expiration><Days>1</Days></Expiration></Rule>
<Rule><ID>cold</ID><Filter/><Status>Enabled</Status>
  <Transition><Days>30</Days><StorageClass>STANDARD_IA</StorageClass></Transition>
  <Transition><Days>90</Days><StorageClass>GLACIER</StorageClass></Transition></Rule>
<Rule><ID>cool</ID><Filter/><Status>Enabled</Status>
  <Transition><Days>90</Days><StorageClass>GLACIER_IR</StorageClass></Transition></Rule>
<Rule><ID>spares one</ID><Filter/><Status>Enabled</Status><NoncurrentVersionExpiration>
  <NoncurrentDays>7</NoncurrentDays><NewerNoncurrentVersions>1</NewerNoncurrentVersions>
  </NoncurrentVersionExpiration></Rule>
<Rule><ID>tagged</ID><Filter><And><Prefix>prod/</Prefix><Tag><Key>a</Key><Value>b</Value></Tag></And></Filter>
  <Status>Enabled</Status>
  <Expiration><Days>1</Days></Expiration></Rule>
</LifecycleConfiguration>`
	want := []bucket.Rule{
		{ID: "old form", Prefix: "packs/", Expires: true},
		{ID: "cold", Archives: true},
		{ID: "cool"},
		{ID: "spares one"},
	}
	server := serve(
		t,
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, reply) }),
	)
	eachSDK(t, func(t *testing.T, urlOf func(server, path string) string) {
		got, err := bucket.Rules(t.Context(), open(t, urlOf(server, bucketName+"/prod")))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
	})
}
