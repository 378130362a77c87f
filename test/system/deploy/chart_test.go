//go:build integration

package deploy_test

import (
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

const namespace = "streams"

// noCluster keeps Helm from the user's own Kubernetes.
var noCluster = []string{"KUBECONFIG=/dev/null"}

// object holds the fields of any rendered object that the tests look at.
type object struct {
	Kind     string
	Metadata metadata
	Rules    []struct{ Resources, Verbs []string }
	RoleRef  struct{ Name string }
	Subjects []struct{ Name, Namespace string }
	Spec     struct {
		Replicas                                 *int
		MinReadySeconds, ProgressDeadlineSeconds int
		Template                                 struct {
			Metadata metadata
			Spec     podSpec
		}
		Type, TrafficDistribution string
		Selector                  map[string]any
		Ports                     []struct {
			Name, TargetPort string
			Port             int
		}
	}
}

type metadata struct {
	Name                string
	Labels, Annotations map[string]string
}

type podSpec struct {
	ServiceAccountName            string
	EnableServiceLinks            *bool
	TerminationGracePeriodSeconds int
	Containers, InitContainers    []podContainer
	Volumes                       []struct {
		Name              string
		EmptyDir          *struct{}
		Secret, ConfigMap *fileSource
		Projected         *struct {
			Sources []struct {
				ServiceAccountToken *struct{ Path string }
				ConfigMap           *fileSource
			}
		}
	}
	TopologySpreadConstraints []struct{ TopologyKey, WhenUnsatisfiable string }
}

type fileSource struct {
	Name, SecretName string
	Items            []struct{ Key, Path string }
}

type podContainer struct {
	Name      string
	Args      []string
	Resources struct{ Requests map[string]string }
	EnvFrom   []struct{ SecretRef struct{ Name string } }
	Env       []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef     struct{ FieldPath string }
			SecretKeyRef struct{ Name, Key string }
		}
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	LivenessProbe, ReadinessProbe probe
	VolumeMounts                  []struct{ Name, MountPath string }
}

type probe struct {
	HTTPGet struct{ Path, Port, Scheme string }
}

// helm runs a command on the chart, with the example's values and then these.
func helm(t *testing.T, values string, command ...string) (string, error) {
	t.Helper()
	return attempt(t, noCluster, "helm", append(command, shipped(t, "deploy/helm/varve"), "--namespace", namespace,
		"--values", shipped(t, "deploy/helm/example-values.yaml"),
		"--values", writeFile(t, filepath.Join(t.TempDir(), "values.yaml"), values))...)
}

// render lints the chart and returns its objects by kind.
func render(t *testing.T, values string, flags ...string) map[string][]object {
	t.Helper()
	_, err := helm(t, values, "lint", "--strict")
	check(t, err)
	text, err := helm(t, values, append([]string{"template", "events"}, flags...)...)
	check(t, err)
	objects := map[string][]object{}
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		// By way of JSON, as Kubernetes reads it.
		var document any
		if err = documents.Decode(&document); errors.Is(err, io.EOF) {
			return objects
		}
		check(t, err)
		encoded, err := json.Marshal(document)
		check(t, err)
		var o object
		check(t, json.Unmarshal(encoded, &o))
		objects[o.Kind] = append(objects[o.Kind], o)
	}
}

func TestChartRendersItsObjects(t *testing.T) {
	t.Parallel()
	objects := render(t, "")
	counts := map[string]int{
		"Deployment":              1,
		"Service":                 2,
		"ServiceAccount":          1,
		"PodDisruptionBudget":     1,
		"HorizontalPodAutoscaler": 0,
		"Secret":                  0,
	}
	for kind, count := range counts {
		if len(objects[kind]) != count {
			t.Fatalf("%d of %s, want %d", len(objects[kind]), kind, count)
		}
	}
	deployment, account := objects["Deployment"][0].Spec, objects["ServiceAccount"][0].Metadata
	pod := deployment.Template.Spec
	if *deployment.Replicas != 3 || time.Duration(pod.TerminationGracePeriodSeconds)*time.Second < handOver {
		t.Errorf("%d replicas, with %d s to stop", *deployment.Replicas, pod.TerminationGracePeriodSeconds)
	}
	if pod.EnableServiceLinks == nil || *pod.EnableServiceLinks {
		t.Error("Kubernetes may set VARVE_* variables of its own")
	}
	if pod.ServiceAccountName != account.Name || account.Annotations["eks.amazonaws.com/role-arn"] == "" {
		t.Errorf("the pods run as %q, and the account is %+v", pod.ServiceAccountName, account)
	}

	objects = render(t, "{autoscaling: {enabled: true}, loadBalancer: {enabled: false, host: ''}}")
	if len(objects["HorizontalPodAutoscaler"]) != 1 || objects["Deployment"][0].Spec.Replicas != nil ||
		len(objects["Service"]) != 1 {
		t.Errorf("with an autoscaler and no load balancer: %+v", objects)
	}
	emptied := render(t, "replicas: 0\nflags:\npodLabels:\npodAnnotations:\nresources:")
	if replicas := emptied["Deployment"][0].Spec.Replicas; *replicas != 0 {
		t.Errorf("replicas: 0 gave %d", *replicas)
	}
}

func TestChartKeepsValuesAsText(t *testing.T) {
	t.Parallel()
	const odd = "a \"b\" 'c': #d\n- {{ .Release.Name }} $(POD_IP) $$ \\ é"
	values, err := json.Marshal(map[string]any{
		"tls":  map[string]any{"secretName": "123", "clientCAConfigMap": "true"},
		"acls": map[string]any{"enabled": true, "superUsers": []string{"User:CN=ada,O=" + odd}},
		"bucket": map[string]any{
			"url": " s3://events/$(POD_IP)\n", "journalURLs": []string{" s3://a?region=b", "s3://$(POD_IP)"},
		},
		"flags": map[string]any{
			"oauth-issuer":        odd,
			"max-connections":     1_000_000,
			"auto-create-topics":  false,
			"proxy-protocol-from": []string{"a", "b"},
		},
		"podAnnotations": map[string]string{"note": odd},
	})
	check(t, err)
	template := render(t, string(values))["Deployment"][0].Spec.Template
	broker, variables := template.Spec.Containers[0], map[string]string{"POD_IP": "10.0.0.1"}
	var got []string
	for _, arg := range broker.Args {
		got = append(got, expand(arg, variables))
	}
	for _, variable := range broker.Env {
		got = append(got, expand(variable.Value, variables))
	}
	for _, want := range []string{
		"--super-user=User:CN=ada,O=" + odd, "--oauth-issuer=" + odd,
		"--max-connections=1000000", "--auto-create-topics=false",
		"--proxy-protocol-from=a", "--proxy-protocol-from=b", "s3://events/$(POD_IP)",
		"s3://a?region=b,s3://$(POD_IP)",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("want %q among %q", want, got)
		}
	}
	if note := template.Metadata.Annotations["note"]; note != odd {
		t.Errorf("the annotation became %q", note)
	}
}

func TestChartRefusesBadValuesByName(t *testing.T) {
	t.Parallel()
	_, err := attempt(t, noCluster, "helm", "template", "events", shipped(t, "deploy/helm/varve"))
	mentions(t, err, "image.repository", "postgres.secretName is required", "bucket.url is required",
		"loadBalancer.host is required")

	for values, want := range map[string]string{
		"replica: 2":        "'replica' not allowed",
		"tls:":              "missing property 'tls'",
		"bucket: {url: }":   "bucket.url is required",
		"zoneSource: nodes": "zoneSource",
		"replicas: many":    "replicas",
		"tls: {secret: a}":  "'secret' not allowed",
		"postgres: {secretName: 'postgres://u:hunter2@db'}":   "not the URL itself",
		"bucket: {url: 'file:///data'}":                       "bucket.url must be",
		"bucket: {url: 's3://u:hunter2@events'}":              "bucket.url must not hold credentials",
		"bucket: {url: 'minio://store:9000/events'}":          "bucket.secretName is required",
		"bucket: {url: 's3://events?ca=/a', caConfigMap: ca}": "bucket.caConfigMap and the ca option",
		"bucket: {journalURLs: ['file:///data']}":             "each of bucket.journalURLs must be",
		"bucket: {journalURLs: ['s3://u:hunter2@j']}":         "bucket.journalURLs must not hold credentials",
		"bucket: {secretName: keys}":                          "bucket.secretName would override the role",
		"serviceAccount: {create: false}":                     "serviceAccount.name is required",
		"serviceAccount: {create: false, name: mine}": "serviceAccount.annotations need " +
			"serviceAccount.create",
		"loadBalancer: {enabled: false}":                        "loadBalancer.host is set",
		"loadBalancer: {host: 10.0.0.1}":                        "loadBalancer.host must be a DNS name",
		"loadBalancer: {host: 'kafka.example.com:9092'}":        "loadBalancer.host must be a DNS name",
		"loadBalancer: {sourceRanges: []}":                      "would admit anyone",
		"tls: {http: true}":                                     "need tls.secretName",
		"{tls: {clientCAConfigMap: ca}, sasl: {enabled: true}}": "tls.clientCAConfigMap and sasl.enabled",
		"sasl: {enabled: true}":                                 "sasl.adminSecretName is required",
		"sasl: {adminSecretName: admin}":                        "sasl.enabled is false",
		"acls: {enabled: true}":                                 "acls.enabled needs sasl.enabled",
		"{acls: {enabled: true}, tls: {clientCAConfigMap: ca}}": "acls.enabled needs acls.superUsers",
		"acls: {superUsers: ['User:ada']}":                      "acls.enabled is false",
		"acls: {superUsers: ['User:ada;User:bob']}":             "with no semicolon",
		"{replicas: 3, autoscaling: {enabled: true}}":           "replicas and autoscaling.enabled",
		"autoscaling: {enabled: true, minReplicas: 7}":          "autoscaling.minReplicas is above",
		"{autoscaling: {enabled: true}, resources: null}":       "resources.requests.cpu",
		"terminationGracePeriodSeconds: 200":                    "terminationGracePeriodSeconds must be at least 225",
		"tls: {secretName: tls, http: true}":                    "in loadBalancer.annotations must be HTTPS",
		"extraEnv: [{name: VARVE_POSTGRES, value: hunter2}]":    "use postgres.secretName",
		"podLabels: {app.kubernetes.io/name: other}":            "podLabels must not set",
		"flags: {admin-password: hunter2}":                      "use sasl.adminSecretName",
		"flags: {--lease: 5s}":                                  "without its dashes",
	} {
		_, err := helm(t, values, "template", "events")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", values, err, want)
		}
	}
}
