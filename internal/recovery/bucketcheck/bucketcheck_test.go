package bucketcheck_test

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/varvelog/varve/base/metrics"
	"github.com/varvelog/varve/base/testkit/must"
	"github.com/varvelog/varve/internal/recovery/bucketcheck"
	"github.com/varvelog/varve/tiering/binding"
	"github.com/varvelog/varve/tiering/bucket"
)

// store says how a test's store differs from an in-memory one that lacks the calls for settings.
type store struct {
	lifecycle, tiering, read, list http.HandlerFunc
	// objectHeader is sent with every object.
	objectHeader [2]string
}

func (s store) serve(t *testing.T) string {
	backend := s3mem.New()
	must.Succeed(t, backend.CreateBucket("events"))
	plain := gofakes3.New(backend).Server()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var special http.HandlerFunc
		switch query := r.URL.Query(); {
		case query.Has("lifecycle"):
			special = s.lifecycle
		case query.Has("intelligent-tiering"):
			special = s.tiering
		case query.Has("list-type"):
			special = s.list
		case r.Method == http.MethodGet && len(query) == 0:
			special = s.read
			if name, value := s.objectHeader[0], s.objectHeader[1]; name != "" {
				w.Header().Set(name, value)
			}
		}
		if special == nil {
			special = plain.ServeHTTP
		}
		special(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func refuse(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
	}
}

func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }
}

func rules(each ...string) http.HandlerFunc {
	return answer("<LifecycleConfiguration><Rule>" + strings.Join(each, "</Rule><Rule>") +
		"</Rule></LifecycleConfiguration>")
}

// require starts as a broker does, on the prefix "prod", and returns the refusal and the log.
func require(t *testing.T, url string) (refusal, log string) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "varve", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_PROFILE": "",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	b := must.Get(bucket.Open(t.Context(), url))(t).Metered(metrics.New().Bucket)
	must.Succeed(t, binding.Marker{ClusterID: uuid.UUID{}, Incarnation: 1}.Write(t.Context(), b))
	var lines strings.Builder
	if err := bucketcheck.Require(t.Context(), b, slog.New(slog.NewTextHandler(&lines, nil))); err != nil {
		refusal = bucket.Explain(url, err).Error()
	}
	return refusal, lines.String()
}

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if (got == "") != (want == "") || !strings.Contains(got, want) {
		t.Errorf("%s is %q, want %q", what, got, cmp.Or(want, "none"))
	}
}

const on, expires = "<Status>Enabled</Status>", "<Expiration><Days>30</Days></Expiration>"

func under(prefix string) string { return "<Filter><Prefix>" + prefix + "</Prefix></Filter>" }

func movesTo(class string) string {
	return "<Transition><Days>90</Days><StorageClass>" + class + "</StorageClass></Transition>"
}

func googleDeletes(condition string) string {
	return "<Action><Delete/></Action><Condition><Age>30</Age>" + condition + "</Condition>"
}

func TestRequire(t *testing.T) {
	denied := refuse(http.StatusForbidden, "AccessDenied")
	none := refuse(http.StatusNotFound, "NoSuchLifecycleConfiguration")
	for name, tc := range map[string]struct {
		store        store
		refusal, log string
	}{
		"no rules": {store: store{lifecycle: none}},
		"rules that spare live objects": {store: store{lifecycle: rules(
			"<Status>Disabled</Status>"+expires,
			on+under("production/")+expires,
			on+under("prod/notes/")+expires,
			on+"<Filter><Tag><Key>a</Key><Value>b</Value></Tag></Filter>"+expires,
			on+"<Filter><And><Prefix>prod/</Prefix><Tag><Key>a</Key><Value>b</Value></Tag></And></Filter>"+expires,
			on+"<NoncurrentVersionExpiration><NoncurrentDays>7</NoncurrentDays></NoncurrentVersionExpiration>",
			on+"<NoncurrentVersionTransition><StorageClass>GLACIER</StorageClass></NoncurrentVersionTransition>",
			on+"<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>",
			on+"<AbortIncompleteMultipartUpload><DaysAfterInitiation>1</DaysAfterInitiation>"+
				"</AbortIncompleteMultipartUpload>",
			on+movesTo("STANDARD_IA")+movesTo("GLACIER_IR"))}},
		"expiry of the whole bucket": {
			store: store{lifecycle: rules("<ID>tidy</ID>" + on + expires)}, refusal: `rule "tidy" deletes`,
		},
		"expiry of one folder on a date": {
			store: store{lifecycle: rules("<ID>x</ID>" + on + under("prod/packs/") +
				"<Expiration><Date>2099-01-01T00:00:00Z</Date></Expiration>")},
			refusal: `rule "x" deletes`,
		},
		"an archive that is not the last transition": {
			store:   store{lifecycle: rules("<ID>cold</ID>" + on + movesTo("DEEP_ARCHIVE") + movesTo("STANDARD_IA"))},
			refusal: `rule "cold" moves`,
		},
		"Google's rules that spare live objects": {store: store{lifecycle: rules(
			googleDeletes("<IsLive>false</IsLive>"),
			googleDeletes("<NumberOfNewerVersions>2</NumberOfNewerVersions>"),
			googleDeletes("<DaysSinceNoncurrentTime>7</DaysSinceNoncurrentTime>"),
			googleDeletes("<DaysSinceCustomTime>0</DaysSinceCustomTime>"),
			googleDeletes("<MatchesPrefix><Prefix>tmp/</Prefix></MatchesPrefix>"),
			googleDeletes("<MatchesSuffix><Suffix>.tmp</Suffix></MatchesSuffix>"),
			"<Action><SetStorageClass>ARCHIVE</SetStorageClass></Action><Condition><Age>9</Age></Condition>")}},
		"Google's expiry": {store: store{lifecycle: rules(googleDeletes(""))}, refusal: `rule "number 1" deletes`},
		"Google's expiry of some keys": {
			store: store{lifecycle: rules(googleDeletes(
				"<MatchesPrefix><Prefix>tmp/</Prefix><Prefix>pr</Prefix></MatchesPrefix>" +
					"<MatchesSuffix><Suffix>.tmp</Suffix><Suffix>.log</Suffix></MatchesSuffix>"))},
			refusal: `rule "number 1" deletes`,
		},
		"rules that may not be read": {store: store{lifecycle: denied}, log: "s3:GetLifecycleConfiguration"},
		"hidden rules that expire the marker": {
			store: store{lifecycle: denied, objectHeader: [2]string{
				"X-Amz-Expiration",
				`expiry-date="soon", rule-id="tidy"`,
			}},
			refusal: "tidy", log: "s3:GetLifecycleConfiguration",
		},
		"hidden rules at Google": {
			store: store{lifecycle: denied, objectHeader: [2]string{
				"X-Goog-Expiration",
				"Tue, 25 Jun 2030 00:00:00 GMT",
			}},
			refusal: "25 Jun 2030", log: "s3:GetLifecycleConfiguration",
		},
		"a store that refuses the call": {
			store: store{lifecycle: refuse(http.StatusNotImplemented, "NotImplemented")}, log: "does not tell",
		},
		"a store that takes the call for a listing": {log: "does not tell"},
		"a store that fails for now": {
			store:   store{lifecycle: refuse(http.StatusServiceUnavailable, "SlowDown")},
			refusal: "read the lifecycle rules",
		},
		"objects that may not be read":    {store: store{lifecycle: none, read: denied}, refusal: "kms:Decrypt"},
		"a bucket that may not be listed": {store: store{lifecycle: none, list: denied}, refusal: "may not list"},
	} {
		t.Run(name, func(t *testing.T) {
			server := tc.store.serve(t)
			for _, url := range []string{
				"s3://events/prod?endpoint=http://" + server, "minio://" + server + "/events/prod?tls=false",
			} {
				refusal, log := require(t, url)
				expect(t, "the refusal of "+url, refusal, tc.refusal)
				expect(t, "the log of "+url, log, tc.log)
			}
		})
	}
}

func TestArchiveTiersMatterOnlyInTheirClass(t *testing.T) {
	tiers := func(prefix string) http.HandlerFunc {
		return answer(
			"<ListBucketIntelligentTieringConfigurationsOutput><IntelligentTieringConfiguration><Id>deep</Id>" +
				on + under(prefix) + "<Tiering><AccessTier>ARCHIVE_ACCESS</AccessTier><Days>90</Days></Tiering>" +
				"</IntelligentTieringConfiguration></ListBucketIntelligentTieringConfigurationsOutput>",
		)
	}
	const refused = `configuration "deep"`
	for name, tc := range map[string]struct{ class, option, prefix, refusal string }{
		"another class":  {class: "STANDARD_IA"},
		"by a rule":      {class: "INTELLIGENT_TIERING", refusal: refused},
		"by the URL":     {class: "STANDARD_IA", option: "&storage-class=intelligent_tiering", refusal: refused},
		"another prefix": {class: "INTELLIGENT_TIERING", prefix: "test/"},
	} {
		server := store{lifecycle: rules(on + movesTo(tc.class)), tiering: tiers(tc.prefix)}.serve(t)
		refusal, _ := require(t, "s3://events/prod?endpoint=http://"+server+tc.option)
		expect(t, name, refusal, tc.refusal)
	}
}

func TestAFolderPasses(t *testing.T) {
	refusal, log := require(t, "file://"+t.TempDir())
	expect(t, "the refusal or the log", refusal+log, "")
}
