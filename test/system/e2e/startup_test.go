//go:build integration

package e2e

import (
	"net/url"
	"strings"
	"testing"

	"github.com/varvelog/varve/test/harness"
)

const wrongPassword = "wrong-password-that-must-not-leak"

// checkRefusal runs a broker that must fail with one line of output. That line must hold the given words, and no
// secret.
func checkRefusal(t *testing.T, broker *harness.Broker, secrets []string, words ...string) {
	t.Helper()
	broker.Launch()
	status := broker.Wait()
	message := strings.TrimSpace(broker.Log())
	t.Log(message)
	if status != 1 || strings.Contains(message, "\n") {
		t.Errorf("exit status %d, want 1 and a message of one line", status)
	}
	for _, word := range words {
		if !strings.Contains(message, word) {
			t.Errorf("the message does not say %q", word)
		}
	}
	for _, secret := range secrets {
		if strings.Contains(message, secret) {
			t.Errorf("the message shows the secret %q", secret)
		}
	}
}

func TestServeRefusesToStart(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{})
	running, store, nowhere := cluster.Brokers[0], cluster.MinIO.Addr, harness.FreeAddr(t)
	postgres, err := url.Parse(cluster.PostgresURL)
	if err != nil {
		t.Fatal(err)
	}
	password, _ := postgres.User.Password()
	secrets := []string{password, wrongPassword, harness.SecretKey}
	postgresWith := func(old, replacement string) []string {
		return []string{"--postgres", strings.Replace(cluster.PostgresURL, old, replacement, 1)}
	}
	bucket := func(url string) []string { return []string{"--bucket", url} }
	wrongSecret := []string{"AWS_SECRET_ACCESS_KEY=" + wrongPassword}
	serve := func(t *testing.T, flags ...string) *harness.Broker {
		return harness.NewBroker(
			t,
			"serve",
			append([]string{"--postgres", cluster.PostgresURL, "--bucket", cluster.BucketURL}, flags...)...)
	}
	log := newLedger(running, "bystander", 1, 100)
	log.fill(t, running, 10)

	for name, tc := range map[string]struct{ flags, env, words []string }{
		"malformed Postgres URL": {
			flags: postgresWith(postgres.Host, "127.0.0.1:port"), words: []string{"Postgres URL", "postgres://"},
		},
		"no Postgres there": {
			flags: postgresWith(postgres.Host, nowhere), words: []string{"cannot reach Postgres", nowhere},
		},
		"wrong password": {
			flags: postgresWith(password, wrongPassword), words: []string{"refused the login", "password"},
		},
		"missing database": {
			flags: postgresWith(postgres.Path+"?", "/absent?"), words: []string{`no database "absent"`, "create"},
		},

		"unknown bucket option": {flags: bucket(cluster.BucketURL + "&ssl=false"), words: []string{`"ssl"`, "tls"}},
		"no store there": {
			flags: bucket(harness.DriverMinIO.URL(nowhere, "varve")), words: []string{"cannot reach " + nowhere},
		},
		"store without TLS": {flags: bucket("minio://" + store + "/varve"), words: []string{"tls=false"}},
		"missing minio bucket": {
			flags: bucket(harness.DriverMinIO.URL(store, "absent")),
			words: []string{`no bucket named "absent"`, "create"},
		},
		"missing s3 bucket": {
			flags: bucket(harness.DriverS3.URL(store, "absent")), words: []string{`no bucket named "absent"`, "create"},
		},
		"refused minio secret": {env: wrongSecret, words: []string{"refused the credentials", "AWS_SECRET_ACCESS_KEY"}},
		"refused s3 secret": {
			env:   wrongSecret,
			flags: bucket(harness.DriverS3.URL(store, "varve")),
			words: []string{"refused the credentials"},
		},
		"no credentials": {
			env:   []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="},
			words: []string{"no credentials", "AWS_ACCESS_KEY_ID"},
		},

		"bucket of another database": {
			flags: []string{"--postgres", cluster.Postgres.URL(t)}, words: []string{"another database", "prefix"},
		},
		"database of another bucket": {
			flags: bucket(harness.DriverMinIO.URL(store, "varve/elsewhere")), words: []string{"--bucket"},
		},

		"Kafka port in use": {
			flags: []string{"--listen", running.Addr}, words: []string{running.Addr, "in use", "--listen"},
		},
		"HTTP port in use": {
			flags: []string{"--http", running.HTTPAddr}, words: []string{running.HTTPAddr, "in use", "--http"},
		},
		"data folder in use": {
			flags: []string{"--data-dir", running.DataDir}, words: []string{running.DataDir, "in use", "--data-dir"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			broker := serve(t, tc.flags...)
			broker.Env = append(broker.Env, tc.env...)
			checkRefusal(t, broker, secrets, tc.words...)
		})
	}

	// No refused start has disturbed the broker that runs.
	log.fill(t, running, 10)
	log.verify(t, running)

	t.Run("schema of a later version", func(t *testing.T) {
		cluster.QueryInt("UPDATE cluster SET min_migration = 1000000 RETURNING min_migration")
		checkRefusal(t, serve(t), secrets, "schema", "upgrade")
	})
}

func TestDevRefusesAFolderInUse(t *testing.T) {
	running := harness.StartDev(t)
	checkRefusal(t, harness.NewBroker(t, "dev", "--data-dir", running.DataDir), nil, running.DataDir, "in use",
		"--data-dir")

	log := newLedger(running, "bystander", 1, 100)
	log.fill(t, running, 10)
	log.verify(t, running)
}
