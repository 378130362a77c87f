# docs/how-to/kubernetes.md is the guide, and ../example-values.yaml an example for Amazon EKS.

image:
  # Both are required: build deploy/Dockerfile and push it to your registry.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

postgres:
  # Required: a Secret whose secretKey holds the postgres:// URL.
  secretName: ""
  secretKey: url
  # A ConfigMap whose ca.crt signed the server's certificate. Brokers then connect with sslmode=verify-full,
  # unless the URL has an sslmode of its own.
  caConfigMap: ""

bucket:
  # Required: an s3:// or minio:// URL.
  url: ""
  # Faster buckets for the journal, such as one of S3 Express in each zone. They share the credentials below.
  journalURLs: []
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it empty for workload identity.
  secretName: ""
  # A ConfigMap whose ca.crt signed the store's certificate.
  caConfigMap: ""

serviceAccount:
  create: true
  # The default is the Deployment's name.
  name: ""
  # For workload identity, such as eks.amazonaws.com/role-arn.
  annotations: {}

# The listener for clients outside Kubernetes. Those inside have a Service of their own.
loadBalancer:
  enabled: true
  # Required: the DNS name that you will point at it.
  host: ""
  port: 9092
  className: ""
  annotations: {}
  # The networks that may connect. Required unless clients must log in or show a certificate.
  sourceRanges: []

tls:
  # A kubernetes.io/tls Secret, which puts both listeners and the brokers' own traffic under TLS.
  secretName: ""
  # A ConfigMap whose ca.crt signed the certificates that clients must show.
  clientCAConfigMap: ""
  # Put the console, the metrics and the probes under TLS too.
  http: false

sasl:
  enabled: false
  adminUser: admin
  # A Secret whose adminSecretKey holds the first administrator's password.
  adminSecretName: ""
  adminSecretKey: password

acls:
  enabled: false
  # Such as User:alice. The first administrator is one already.
  superUsers: []

# The default is 3. Leave it out with autoscaling.
replicas: null

# Where a broker reads the label topology.kubernetes.io/zone. One that finds none runs with no zone.
#   pod:  from its own pod, to which Kubernetes copies it from version 1.35
#   node: from its node. The chart adds a ClusterRole that may get nodes, so you must be allowed to create one.
#   auto: pod from version 1.35, and node before it
#   none: nowhere. Pods are not spread over zones either, and the Services do not keep to them.
zoneSource: auto

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 6
  targetCPUPercent: 70

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# How long an upgrade waits after a new pod is ready, while load balancers take it in, before it stops an old one.
minReadySeconds: 5
# How long a pod that is told to stop goes on serving, while load balancers drop it.
stopDelaySeconds: 10
# At least 45 more than stopDelaySeconds.
terminationGracePeriodSeconds: 60

# The brokers' --disk-budget. The emptyDir gets 4 GiB more, because a broker that takes over partitions may exceed it.
# Unless resources name ephemeral-storage, a pod requests that much and 1 GiB for its log.
diskGiB: 4

resources:
  requests:
    cpu: 500m
    memory: 1Gi
  limits:
    memory: 1Gi

# Other flags of 'varve serve', without their dashes. A list repeats its flag.
#   flags: {log-format: json, default-partitions: 6, console-host: [varve.example.com]}
flags: {}

# These are added as they are written, the first three to the broker's container and the others to the pod.
extraEnv: []
extraEnvFrom: []
extraVolumeMounts: []
extraVolumes: []
extraContainers: []
# A proxy to Postgres belongs here, with restartPolicy: Always, so that it runs until the broker has handed over.
extraInitContainers: []

clusterDomain: cluster.local
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
