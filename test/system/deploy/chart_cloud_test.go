//go:build integration

package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/base/testkit/pgtest"
	"github.com/varvelog/varve/test/harness"
)

func TestChartRequestsItsDisk(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"":                               "9Gi",
		"{diskGiB: 20, resources: null}": "25Gi",
		"resources: {requests: {ephemeral-storage: 6Gi}}": "6Gi",
		// Kubernetes then requests the limit, and would refuse a larger request.
		"resources: {limits: {ephemeral-storage: 6Gi}}": "",
	} {
		broker := render(t, values)["Deployment"][0].Spec.Template.Spec.Containers[0]
		if got := broker.Resources.Requests["ephemeral-storage"]; got != want {
			t.Errorf("with %q a pod requests %q, want %q", values, got, want)
		}
	}
}

func TestChartTakesExtraVariablesVolumesAndContainers(t *testing.T) {
	t.Parallel()
	pod := render(t, `
extraEnv: [{name: HTTPS_PROXY, value: "http://proxy:3128"}]
extraEnvFrom: [{secretRef: {name: more}}]
extraVolumes: [{name: sockets, emptyDir: {}}]
extraVolumeMounts: [{name: sockets, mountPath: /sockets}]
extraContainers: [{name: logs, image: logs}]
extraInitContainers: [{name: sql-proxy, image: proxy, restartPolicy: Always}]`)["Deployment"][0].Spec.Template.Spec
	if len(pod.Containers) != 2 || pod.Containers[1].Name != "logs" ||
		len(pod.InitContainers) != 1 || pod.InitContainers[0].Name != "sql-proxy" {
		t.Fatalf("the pod is %+v", pod)
	}
	broker := pod.Containers[0]
	mentions(t, broker.Env, "VARVE_POSTGRES", "HTTPS_PROXY http://proxy:3128")
	mentions(t, broker.EnvFrom, "more")
	mentions(t, broker.VolumeMounts, "/var/cache/varve", "sockets /sockets")
	mentions(t, pod.Volumes, "data", "sockets")
}

func TestTheEKSExampleWaitsForItsLoadBalancer(t *testing.T) {
	t.Parallel()
	objects := render(t, "")
	deployment := objects["Deployment"][0].Spec
	// Even without the readiness gate, the last old pod outlasts the minutes in which the first new one registers.
	if rollout := *deployment.Replicas * deployment.MinReadySeconds; rollout < 300 {
		t.Errorf("an upgrade replaces every pod in %d s", rollout)
	}
	if deployment.ProgressDeadlineSeconds < deployment.MinReadySeconds+300 {
		t.Errorf("an upgrade counts as failed after %d s", deployment.ProgressDeadlineSeconds)
	}
	mentions(t, deployment.Template.Spec.Containers[0].ReadinessProbe, "/readyz?exclude=postgres")
	mentions(t, objects["Service"][1].Metadata.Annotations,
		"target_health_state.unhealthy.connection_termination.enabled=false", "healthcheck-path:/readyz")
	notes, err := helm(t, "", "install", "--dry-run=client", "events")
	check(t, err)
	mentions(t, notes, "kubectl label namespace "+namespace+" elbv2.k8s.aws/pod-readiness-gate-inject=enabled")
}

func TestChartVerifiesPostgresWithItsAuthority(t *testing.T) {
	t.Parallel()
	services, stored := chartServices(t, harness.Options{})
	authority := certtest.NewAuthority(t)
	identity := authority.Issue(t, "postgres")
	secure := pgtest.StartServer(t, map[string]string{
		"ssl": "on", "ssl_cert_file": identity.CertFile, "ssl_key_file": identity.KeyFile,
	})
	withoutMode := func(url string) map[string]string {
		return map[string]string{"url": strings.TrimSuffix(url, "?sslmode=disable")}
	}
	values := withoutRole +
		fmt.Sprintf("bucket: {url: %q, secretName: keys}\npostgres: {caConfigMap: ca}", services.BucketURL)
	deployment := render(t, values)["Deployment"][0]

	for _, tc := range []struct {
		url     string
		trusted *certtest.Identity
		logs    string
	}{
		{services.PostgresURL, authority, "TLS"},
		{secure.URL(t), certtest.NewAuthority(t), "certificate"},
		{secure.URL(t), authority, "serving"},
	} {
		stored["varve-postgres"] = withoutMode(tc.url)
		stored["ca"] = map[string]string{"ca.crt": readFile(t, tc.trusted.CertFile)}
		r := &release{t: t, deployment: deployment, stored: stored}
		r.startPod(newIP())
		pod := r.pods[0]
		if tc.logs == "serving" {
			pod.WaitUntil("to serve", func() bool { return strings.Contains(pod.Log(), "msg=serving") })
			pod.Stop()
		} else if status := pod.Wait(); status == 0 {
			t.Errorf("the pod exited with 0")
		}
		mentions(t, pod.Log(), tc.logs)
	}
}
