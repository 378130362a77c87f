//go:build integration

package deploy_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/lifecycle"

	checker "github.com/varvelog/varve/internal/recovery/check"
	"github.com/varvelog/varve/test/harness"
	"github.com/varvelog/varve/tiering/bucket"
)

var drivers = []harness.Driver{harness.DriverS3, harness.DriverMinIO}

// userWith creates a user of MinIO who has only that policy, and returns the variables that log in.
func userWith(t *testing.T, server *harness.MinIO, name, policy string) []string {
	folder := t.TempDir()
	admin := []string{
		"HOME=" + folder,
		fmt.Sprintf("MC_HOST_store=http://%s:%s@%s", harness.AccessKey, harness.SecretKey, server.Addr),
	}
	run(t, admin, "mc", "admin", "policy", "create", "store", name,
		writeFile(t, filepath.Join(folder, "policy.json"), policy))
	run(t, admin, "mc", "admin", "user", "add", "store", name, name+"-secret")
	run(t, admin, "mc", "admin", "policy", "attach", "store", name, "--user", name)
	return []string{"AWS_ACCESS_KEY_ID=" + name, "AWS_SECRET_ACCESS_KEY=" + name + "-secret"}
}

func shippedPolicy(t *testing.T, prefix string) string {
	return strings.NewReplacer("BUCKET", harness.BucketName, "PREFIX", prefix).
		Replace(readFile(t, shipped(t, "deploy/iam-policy.json")))
}

// warnings runs "varve check", and returns its warnings as lines, and its failure.
func warnings(t *testing.T, variables []string, postgres, bucket string) (lines []string, failure error) {
	t.Helper()
	stdout, failure := attempt(t, variables, harness.Binary(t), "check", "--deep", "--json", "--postgres", postgres,
		"--bucket", bucket)
	var report checker.Report
	if json.Unmarshal([]byte(stdout), &report) != nil || len(report.Damage) > 0 {
		t.Fatalf("varve check: %v", failure)
	}
	for _, w := range report.Warnings {
		lines = append(lines, string(w.Kind)+": "+w.Detail)
	}
	return lines, failure
}

func TestIAMPolicyIsEnoughAndConfines(t *testing.T) {
	t.Parallel()
	services := harness.StartServices(t, harness.Options{Flags: []string{
		"--journal-inline-rate", "0", "--checkpoint-interval", "200ms",
		"--compaction-interval", "100ms", "--gc-grace", "0s",
	}})
	for _, driver := range drivers {
		prefix := "by-" + string(driver)
		user := userWith(t, services.MinIO, prefix, shippedPolicy(t, prefix))
		start := func() *harness.Broker {
			broker := services.NewBroker()
			broker.Env = append(broker.Env, user...)
			broker.Launch()
			return broker
		}

		services.PostgresURL = services.Postgres.URL(t)
		services.BucketURL = driver.URL(services.MinIO.Addr, "varve/elsewhere")
		trespasser := start()
		trespasser.Wait()
		mentions(t, trespasser.Log(), "access is denied")

		services.BucketURL = driver.URL(services.MinIO.Addr, "varve/"+prefix)
		broker := start()
		broker.WaitReady()
		topic := passRecords(t, broker.Addr, 1)
		broker.WaitUntil("to delete its journal",
			func() bool { return len(services.MinIO.Keys(prefix+"/journal-objects/")) == 0 })
		if lines, err := warnings(t, user, services.PostgresURL, services.BucketURL); err != nil || len(lines) > 0 {
			t.Errorf("varve check on %s: %q, %v", driver, lines, err)
		}
		broker.Stop()

		services.PostgresURL = services.Postgres.URL(t)
		run(t, user, harness.Binary(t), "restore", "--postgres", services.PostgresURL, "--bucket", services.BucketURL)
		broker = start()
		broker.WaitReady()
		mentions(t, run(t, nil, harness.Binary(t), "consume", topic, "--brokers", broker.Addr), "for partition 0",
			"for partition 5")
		broker.Stop()
	}
}

func TestCheckReportsLifecycleRulesAndVersioning(t *testing.T) {
	t.Parallel()
	services := harness.StartServices(t, harness.Options{})
	services.BucketURL = harness.DriverMinIO.URL(services.MinIO.Addr, "varve/team/log")
	services.AddBroker().Stop()
	admin := services.MinIO.Client
	setRules := func(rules ...string) {
		config := lifecycle.NewConfiguration()
		check(
			t,
			xml.Unmarshal(
				[]byte(
					"<LifecycleConfiguration><Rule>"+strings.Join(rules,
						"</Rule><Rule>")+"</Rule></LifecycleConfiguration>",
				),
				config,
			),
		)
		check(t, admin.SetBucketLifecycle(t.Context(), harness.BucketName, config))
	}
	expect := func(user []string, fails bool, want ...string) {
		t.Helper()
		for _, driver := range drivers {
			got, err := warnings(t, user, services.PostgresURL, driver.URL(services.MinIO.Addr, "varve/team/log"))
			if !slices.EqualFunc(got, want, strings.HasPrefix) || (err != nil) != fails {
				t.Errorf("on %s: %q and %v, want %q", driver, got, err, want)
			}
		}
	}
	const on, expires = "<Status>Enabled</Status>", "<Expiration><Days>30</Days></Expiration>"
	under := func(prefix string) string { return "<Filter><Prefix>" + prefix + "</Prefix></Filter>" }

	expect(nil, false)
	setRules(
		"<ID>off</ID><Status>Disabled</Status>"+expires,
		"<ID>neighbour</ID>"+on+under("team/logs/")+expires,
		"<ID>other folder</ID>"+on+under("team/log/notes/")+expires,
		"<ID>tagged</ID>"+on+"<Filter><Tag><Key>a</Key><Value>b</Value></Tag></Filter>"+expires,
		"<ID>markers</ID>"+on+"<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>")
	expect(nil, false)
	setRules(
		"<ID>all</ID>"+on+expires,
		"<ID>above</ID>"+on+under("te")+"<Expiration><Date>2099-01-01T00:00:00Z</Date></Expiration>",
		"<ID>inside</ID>"+on+under("team/log/segments/")+expires,
		"<ID>large</ID>"+on+"<Filter><And><Prefix>team/</Prefix>"+
			"<ObjectSizeGreaterThan>9</ObjectSizeGreaterThan></And></Filter>"+expires,
	)
	expect(nil, true, `expiry: the lifecycle rule "all"`, `expiry: the lifecycle rule "above"`,
		`expiry: the lifecycle rule "inside"`, `expiry: the lifecycle rule "large"`)
	_, err := attempt(t, nil, harness.Binary(t), "check", "--postgres", services.PostgresURL,
		"--bucket", services.BucketURL)
	mentions(t, err, "WARNING", `"inside"`, "will lose records")

	blind := strings.Replace(shippedPolicy(t, "team/log"), `"s3:GetLifecycleConfiguration", "s3:GetBucketVersioning"`,
		`"s3:ListBucket"`, 1)
	blindUser := userWith(t, services.MinIO, "blind", blind)
	const unread = "unchecked: these credentials may not read the bucket's "
	expect(blindUser, true, unread+"lifecycle rules", "expiry: a lifecycle rule deletes", unread+"versioning")
	setRules("<ID>neighbour</ID>" + on + under("other/") + expires)
	expect(blindUser, false, unread+"lifecycle rules", unread+"versioning")

	check(t, admin.EnableVersioning(t.Context(), harness.BucketName))
	setRules("<ID>neighbour</ID>" + on + under("other/") + expires)
	expect(nil, false, "versioning: deleted records stay readable and billed until")
	setRules(
		"<ID>old</ID>" + on +
			"<NoncurrentVersionExpiration><NoncurrentDays>7</NoncurrentDays></NoncurrentVersionExpiration>",
	)
	expect(nil, false, "versioning: deleted records stay readable and billed for 7 days")
}

func TestKMSKeyAndStorageClassOnMinIO(t *testing.T) {
	server := harness.StartMinIO(t)
	server.Stop()
	server.Env = append(server.Env,
		"MINIO_KMS_SECRET_KEY=varve-key:"+base64.StdEncoding.EncodeToString(make([]byte, 32)))
	server.Start()
	for _, variable := range harness.Env() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, value)
		}
	}
	for _, driver := range drivers {
		b, err := bucket.Open(t.Context(),
			driver.URL(server.Addr, harness.BucketName)+"&kms-key=varve-key&storage-class=reduced_redundancy")
		check(t, err)
		key, part := string(driver), make([]byte, 4)
		check(t, b.Put(t.Context(), key, bucket.BytesBody([]byte("one year's layer"))))
		check(t, b.ReadAt(t.Context(), key, part, 4))
		info, err := server.Client.StatObject(t.Context(), harness.BucketName, key, minio.StatObjectOptions{})
		check(t, err)
		if string(part) != "year" {
			t.Errorf("%s read %q", driver, part)
		}
		mentions(t, info.Metadata, "aws:kms", "varve-key", "REDUCED_REDUNDANCY")
	}
}

func TestABrokerRefusesABucketThatWouldLoseItsRecords(t *testing.T) {
	t.Parallel()
	services := harness.StartServices(t, harness.Options{})
	without := func(name, right string) []string {
		return userWith(t, services.MinIO, name, strings.Replace(shippedPolicy(t, "log"), `"`+right+`", `, "", 1))
	}
	writer, blind := without("writer", "s3:GetObject"), without("blind", "s3:GetLifecycleConfiguration")
	launch := func(driver harness.Driver, user []string) *harness.Broker {
		services.BucketURL = driver.URL(services.MinIO.Addr, "varve/log")
		broker := services.NewBroker()
		broker.Env = append(broker.Env, user...)
		broker.Launch()
		return broker
	}
	refuses := func(user []string, cause string) {
		t.Helper()
		for _, driver := range drivers {
			broker := launch(driver, user)
			if status := broker.Wait(); status == 0 {
				t.Errorf("on %s the broker exited with 0", driver)
			}
			mentions(t, broker.Log(), cause)
		}
	}

	refuses(writer, "could not read records back")
	broker := launch(harness.DriverS3, blind)
	broker.WaitReady()
	broker.Stop()
	mentions(t, broker.Log(), "s3:GetLifecycleConfiguration")

	check(t, services.MinIO.Client.SetBucketLifecycle(t.Context(), harness.BucketName, &lifecycle.Configuration{
		Rules: []lifecycle.Rule{{ID: "tidy", Status: "Enabled", Expiration: lifecycle.Expiration{Days: 30}}},
	}))
	refuses(nil, `the lifecycle rule "tidy" deletes`)
	// This user may not read the lifecycle rules, but what the store says about the marker object reveals the rule.
	refuses(blind, "tidy")
}
