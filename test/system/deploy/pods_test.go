//go:build integration

package deploy_test

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/varvelog/varve/base/testkit/certtest"
	"github.com/varvelog/varve/test/harness"
)

// externalHost is the load balancer's name in the example's values.
const externalHost = "kafka.example.com"

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// expand fills in the references to variables in an argument or a value, as Kubernetes does.
func expand(text string, variables map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$$" {
			return "$"
		}
		return cmp.Or(variables[found[2:len(found)-1]], found)
	})
}

// release stands in for Kubernetes: it runs a rendered chart's pods, and balances each Service over them.
type release struct {
	t          *testing.T
	deployment object
	// stored are the Secrets and ConfigMaps, by name and key.
	stored map[string]map[string]string
	// listeners has the local address that stands for each Service's name and Kafka port.
	listeners map[string]string
	pods      []*harness.Process
	// ips are the pods' addresses.
	ips []string
	// apiServer is the address of the stand-in for Kubernetes's API, which starts with the first pod.
	apiServer string
}

func install(t *testing.T, values string, stored map[string]map[string]string) *release {
	objects := render(t, values)
	r := &release{t: t, deployment: objects["Deployment"][0], stored: stored, listeners: map[string]string{}}
	for range *r.deployment.Spec.Replicas {
		r.ips = append(r.ips, newIP())
	}
	var config strings.Builder
	config.WriteString("defaults\n mode tcp\n timeout connect 1s\n timeout client 1m\n timeout server 1m\n")
	var bind string
	for _, service := range objects["Service"] {
		for label, value := range service.Spec.Selector {
			if r.deployment.Spec.Template.Metadata.Labels[label] != value {
				t.Fatalf("the Service %s selects no pod", service.Metadata.Name)
			}
		}
		host, port := service.Metadata.Name+"."+namespace+".svc.cluster.local", service.Spec.Ports[0]
		if service.Spec.Type == "LoadBalancer" {
			host = externalHost
		}
		bind = harness.FreeAddr(t)
		r.listeners[fmt.Sprint(host, ":", port.Port)] = asName(bind)
		fmt.Fprintf(&config, "listen %s\n bind %s\n", host, bind)
		for _, ip := range r.ips {
			fmt.Fprintf(&config, " server %[1]s %[1]s:%d\n", ip, r.port(port.TargetPort))
		}
	}
	balancer := harness.NewProcess(t, "the Services", harness.Program(t, "haproxy"), "-db", "-f",
		writeFile(t, filepath.Join(t.TempDir(), "cfg"), config.String()))
	balancer.Launch()
	for _, ip := range r.ips {
		r.startPod(ip)
	}
	for i, pod := range r.pods {
		for _, p := range []probe{r.broker().LivenessProbe, r.broker().ReadinessProbe} {
			address := fmt.Sprintf("%s://%s:%d%s", p.HTTPGet.Scheme, r.ips[i], r.port(p.HTTPGet.Port), p.HTTPGet.Path)
			pod.WaitUntil("to pass "+address, func() bool {
				// The kubelet does not verify certificates either.
				_, err := attempt(t, nil, "curl", "-fsS", "--insecure", "--noproxy", "*", address)
				return err == nil
			})
		}
	}
	balancer.WaitUntil("to listen", func() bool {
		conn, err := net.Dial("tcp", bind)
		return err == nil && conn.Close() == nil
	})
	return r
}

func (r *release) broker() podContainer { return r.deployment.Spec.Template.Spec.Containers[0] }

func (r *release) port(name string) int {
	for _, port := range r.broker().Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	r.t.Fatalf("the container has no port %q", name)
	return 0
}

func (r *release) read(name, key string) string {
	value, found := r.stored[name][key]
	if !found {
		r.t.Fatalf("the pod needs the key %q of %q", key, name)
	}
	return value
}

// mount writes out the pod's volumes, and returns each one's path in the container and then on this machine.
func (r *release) mount() (moves []string) {
	folders := map[string]string{}
	for _, volume := range r.deployment.Spec.Template.Spec.Volumes {
		folders[volume.Name] = r.t.TempDir()
		if volume.EmptyDir != nil {
			continue
		}
		source := cmp.Or(volume.Secret, volume.ConfigMap)
		if volume.Projected != nil {
			for _, part := range volume.Projected.Sources {
				if source = cmp.Or(part.ConfigMap, source); part.ServiceAccountToken != nil {
					writeFile(r.t, filepath.Join(folders[volume.Name], part.ServiceAccountToken.Path), accountToken)
				}
			}
		}
		name, items := source.SecretName+source.Name, source.Items
		if items == nil {
			for key := range r.stored[name] {
				items = append(items, struct{ Key, Path string }{key, key})
			}
		}
		for _, item := range items {
			writeFile(r.t, filepath.Join(folders[volume.Name], item.Path), r.read(name, item.Key))
		}
	}
	for _, mount := range r.broker().VolumeMounts {
		if folders[mount.Name] == "" {
			r.t.Fatalf("the pod has no volume %q", mount.Name)
		}
		moves = append(moves, mount.MountPath, folders[mount.Name])
	}
	return moves
}

func (r *release) startPod(ip string) {
	if r.apiServer == "" {
		r.startAPIServer()
	}
	moves := append(r.mount(), "0.0.0.0", ip, "kubernetes.default.svc", r.apiServer)
	for name, addr := range r.listeners {
		moves = append(moves, name, addr)
	}
	relocate, image := strings.NewReplacer(moves...).Replace, readImage(r.t)
	pod := harness.NewProcess(r.t, "the pod at "+ip, harness.Binary(r.t))
	// The harness's credentials must not hide that the chart gives none.
	pod.Env = slices.DeleteFunc(pod.Env, func(v string) bool { return strings.Contains(v, "ACCESS_KEY") })
	for _, variable := range image.variables {
		pod.Env = append(pod.Env, relocate(variable))
	}
	variables := map[string]string{}
	for _, variable := range r.broker().Env {
		value := relocate(expand(variable.Value, variables))
		if secret := variable.ValueFrom.SecretKeyRef; secret.Name != "" {
			value = r.read(secret.Name, secret.Key)
		} else if field := variable.ValueFrom.FieldRef.FieldPath; field != "" {
			value = map[string]string{
				"status.podIP": ip, "spec.nodeName": "node-" + ip, "metadata.labels['" + zoneLabel + "']": zoneOf(ip),
			}[field]
		}
		variables[variable.Name] = value
		pod.Env = append(pod.Env, variable.Name+"="+value)
	}
	for _, arg := range r.broker().Args {
		pod.Args = append(pod.Args, relocate(expand(arg, variables)))
	}
	pod.Launch()
	r.pods = append(r.pods, pod)
}

// serves passes records through each listener, and stops the pods.
func (r *release) serves(options ...kgo.Opt) {
	if len(r.listeners) != 2 {
		r.t.Fatalf("the listeners are %v", r.listeners)
	}
	for _, addr := range r.listeners {
		passRecords(r.t, addr, len(r.pods), options...)
		r.checkZones(addr, options...)
	}
	for _, pod := range r.pods {
		pod.Stop()
	}
}

// refuses checks that a client with these options may create no topic on any listener.
func (r *release) refuses(want error, options ...kgo.Opt) {
	for name, addr := range r.listeners {
		_, err := kadm.NewClient(newClient(r.t, addr, options...)).
			CreateTopic(harness.Context(r.t), 1, 1, nil, "refused")
		if !errors.Is(err, want) {
			r.t.Errorf("through %s: %v, want %v", name, err, want)
		}
	}
}

// chartServices starts a database and a bucket, and returns the Secrets that lead to them.
func chartServices(t *testing.T, options harness.Options) (*harness.Cluster, map[string]map[string]string) {
	services := harness.StartServices(t, options)
	return services, map[string]map[string]string{
		"varve-postgres": {"url": services.PostgresURL},
		"keys":           {"AWS_ACCESS_KEY_ID": harness.AccessKey, "AWS_SECRET_ACCESS_KEY": harness.SecretKey},
	}
}

const withoutRole = "replicas: 2\nserviceAccount: {annotations: null}\n"

func TestChartOnMinIO(t *testing.T) {
	t.Parallel()
	services, stored := chartServices(t, harness.Options{})
	r := install(
		t,
		withoutRole+fmt.Sprintf("bucket: {url: %q, secretName: keys}\nflags: {console-host: [varve.example.com]}",
			services.BucketURL),
		stored,
	)
	consoleAnswersTo(t, fmt.Sprintf("http://%s:%d", r.ips[0], r.port("http")),
		"localhost", "events-varve", "events-varve."+namespace, "events-varve."+namespace+".svc", "varve.example.com")
	r.serves()
	if len(services.MinIO.Keys("catalog/")) == 0 {
		t.Error("the pods left no catalog in the bucket")
	}
}

func keyPair(t *testing.T, id *certtest.Identity) map[string]string {
	return map[string]string{"tls.crt": readFile(t, id.CertFile), "tls.key": readFile(t, id.KeyFile)}
}

func TestChartWithLoginsOnS3BehindAPrivateAuthority(t *testing.T) {
	t.Parallel()
	services, stored := chartServices(t, harness.Options{})
	authority := certtest.NewAuthority(t)
	server := authority.Issue(t, "server")
	store := httptest.NewUnstartedServer(
		httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: services.MinIO.Addr}),
	)
	store.TLS = authority.Trust(server)
	store.StartTLS()
	t.Cleanup(store.Close)
	stored["tls"], stored["ca"], stored["admin"] = keyPair(t, server), map[string]string{
		"ca.crt": readFile(t, authority.CertFile),
	}, map[string]string{
		"word": "sesame\n",
	}

	r := install(t, withoutRole+fmt.Sprintf(`
zoneSource: pod
bucket: {url: "s3://varve/prod?endpoint=%s", secretName: keys, caConfigMap: ca}
loadBalancer:
  port: 443
  sourceRanges: []
  annotations: {service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: HTTPS}
tls: {secretName: tls, http: true}
sasl: {enabled: true, adminUser: root, adminSecretName: admin, adminSecretKey: word}
acls: {enabled: true}`, store.URL), stored)
	login := func(password string) []kgo.Opt {
		return []kgo.Opt{
			kgo.DialTLSConfig(authority.Trust()),
			kgo.SASL(scram.Auth{User: "root", Pass: password}.AsSha512Mechanism()),
		}
	}
	r.refuses(kerr.SaslAuthenticationFailed, login("barley")...)
	r.serves(login("sesame")...)
}

func TestChartWithClientCertificates(t *testing.T) {
	t.Parallel()
	services, stored := chartServices(t, harness.Options{Driver: harness.DriverS3})
	authority := certtest.NewAuthority(t)
	stored["tls"], stored["ca"] = keyPair(t, authority.Issue(t, "server")), map[string]string{
		"ca.crt": readFile(t, authority.CertFile),
	}
	r := install(t, withoutRole+fmt.Sprintf(`
zoneSource: node
bucket: {url: %q, secretName: keys}
tls: {secretName: tls, clientCAConfigMap: ca}
acls: {enabled: true, superUsers: ["User:CN=ada,O=Varve"]}`, services.BucketURL), stored)
	r.refuses(kerr.TopicAuthorizationFailed, kgo.DialTLSConfig(authority.Trust(authority.Issue(t, "bob"))))
	r.serves(kgo.DialTLSConfig(authority.Trust(authority.Issue(t, "ada"))))
}
