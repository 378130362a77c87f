{{/* The checks that values.schema.json cannot express. Each line of the result is a problem. */}}
{{- define "varve.problems" -}}
{{- $v := .Values -}}
{{- $url := $v.bucket.url | default "" | trim -}}
{{- $host := $v.loadBalancer.host | default "" | trim -}}
{{- $authenticated := or $v.sasl.enabled $v.tls.clientCAConfigMap -}}

{{- if not (and $v.image.repository $v.image.tag) }}
image.repository and image.tag are required: build deploy/Dockerfile, and push it to your registry
{{- end }}
{{- if not $v.postgres.secretName }}
postgres.secretName is required: name a Secret that holds the database's URL
{{- else if contains "://" $v.postgres.secretName }}
postgres.secretName is the name of a Secret, and not the URL itself
{{- end }}

{{- if not $url }}
bucket.url is required, such as s3://events/varve?region=eu-west-1
{{- else if not (regexMatch "^(s3|minio)://[^/?]" $url) }}
bucket.url must be s3://BUCKET/PREFIX or minio://HOST:PORT/BUCKET/PREFIX, which all pods can reach
{{- else if contains "@" $url }}
bucket.url must not hold credentials: put them in the Secret that bucket.secretName names
{{- else if and (hasPrefix "minio:" $url) (not $v.bucket.secretName) }}
bucket.secretName is required with a minio:// bucket.url, which has no workload identity
{{- end }}
{{- if and $v.bucket.caConfigMap (regexMatch "[?&]ca=" $url) }}
bucket.caConfigMap and the ca option of bucket.url contradict each other: drop the option
{{- end }}
{{- range $v.bucket.journalURLs }}
{{- if not (regexMatch "^(s3|minio)://[^/?,][^,]*$" (trim .)) }}
each of bucket.journalURLs must be one s3:// or minio:// URL, which all pods can reach
{{- else if contains "@" . }}
bucket.journalURLs must not hold credentials: put them in the Secret that bucket.secretName names
{{- else if and (hasPrefix "minio:" (trim .)) (not $v.bucket.secretName) }}
bucket.secretName is required with minio:// in bucket.journalURLs, which has no workload identity
{{- else if and $v.bucket.caConfigMap (regexMatch "[?&]ca=" .) }}
bucket.caConfigMap and the ca option in bucket.journalURLs contradict each other: drop the option
{{- end }}
{{- end }}
{{- if and $v.bucket.secretName (hasKey (default dict $v.serviceAccount.annotations) "eks.amazonaws.com/role-arn") }}
bucket.secretName would override the role in serviceAccount.annotations: keep one
{{- end }}
{{- if not $v.serviceAccount.create }}
{{- if not $v.serviceAccount.name }}
serviceAccount.name is required when serviceAccount.create is false
{{- end }}
{{- if $v.serviceAccount.annotations }}
serviceAccount.annotations need serviceAccount.create: annotate your own account yourself
{{- end }}
{{- end }}

{{- if not $v.loadBalancer.enabled }}
{{- if $host }}
loadBalancer.host is set, but loadBalancer.enabled is false
{{- end }}
{{- else }}
{{- if not $host }}
loadBalancer.host is required: give the DNS name that clients will use, or set loadBalancer.enabled to false
{{- else if not (and (regexMatch "^[A-Za-z0-9.-]+$" $host) (regexMatch "[A-Za-z]" $host)) }}
loadBalancer.host must be a DNS name, with no scheme or port: some clients stall when brokers share an IP address
{{- end }}
{{- $annotations := default dict $v.loadBalancer.annotations }}
{{- $check := get $annotations "service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol" | upper }}
{{- $scheme := ternary "HTTPS" "HTTP" $v.tls.http }}
{{- if and (hasPrefix "HTTP" $check) (ne $check $scheme) }}
tls.http is {{ $v.tls.http }}, so aws-load-balancer-healthcheck-protocol in loadBalancer.annotations must be {{ $scheme }}
{{- end }}
{{- if not (or $authenticated $v.loadBalancer.sourceRanges) }}
the load balancer would admit anyone: set loadBalancer.sourceRanges, sasl.enabled or tls.clientCAConfigMap
{{- end }}
{{- end }}

{{- if and (or $v.tls.clientCAConfigMap $v.tls.http) (not $v.tls.secretName) }}
tls.clientCAConfigMap and tls.http need tls.secretName
{{- end }}
{{- if and $v.tls.clientCAConfigMap $v.sasl.enabled }}
tls.clientCAConfigMap and sasl.enabled are two ways to name a client: keep one
{{- end }}
{{- if and $v.sasl.adminSecretName (not $v.sasl.enabled) }}
sasl.adminSecretName is set, but sasl.enabled is false, so nobody is asked to log in
{{- end }}
{{- if and $v.sasl.enabled (not (or $v.sasl.adminSecretName $v.acls.superUsers (hasKey (default dict $v.flags) "oauth-jwks-url"))) }}
sasl.adminSecretName is required with sasl.enabled, or nobody could log in
{{- end }}
{{- if and $v.acls.enabled (not $authenticated) }}
acls.enabled needs sasl.enabled or tls.clientCAConfigMap, or every client would be User:ANONYMOUS
{{- else if and $v.acls.enabled (not (or $v.sasl.adminSecretName $v.acls.superUsers)) }}
acls.enabled needs acls.superUsers or sasl.adminSecretName, or nobody could add an ACL
{{- end }}
{{- if and $v.acls.superUsers (not $v.acls.enabled) }}
acls.superUsers is set, but acls.enabled is false, so everyone may do everything
{{- end }}
{{- range $v.acls.superUsers }}
{{- if not (regexMatch "^User:[^;]+$" .) }}
acls.superUsers has {{ toJson . }}: write each like User:alice, with no semicolon
{{- end }}
{{- end }}

{{- if $v.autoscaling.enabled }}
{{- if not (kindIs "invalid" $v.replicas) }}
replicas and autoscaling.enabled contradict each other: use autoscaling.minReplicas
{{- end }}
{{- if gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas) }}
autoscaling.minReplicas is above autoscaling.maxReplicas
{{- end }}
{{- if not (dig "requests" "cpu" "" ($v.resources | default dict)) }}
autoscaling.enabled needs resources.requests.cpu, of which its target is a share
{{- end }}
{{- end }}
{{- $least := add 45 (int $v.stopDelaySeconds) }}
{{- if lt (int $v.terminationGracePeriodSeconds) $least }}
terminationGracePeriodSeconds must be at least {{ $least }}: stopDelaySeconds, and 45 for the hand-over
{{- end }}
{{- range $label, $_ := include "varve.selector" . | fromYaml }}
{{- if hasKey (default dict $v.podLabels) $label }}
podLabels must not set {{ $label }}, by which the Services find the pods
{{- end }}
{{- end }}

{{- $owners := dict
  "postgres" "postgres.secretName" "bucket" "bucket.url" "listen" "loadBalancer, tls and sasl" "advertise" "loadBalancer.host"
  "journal-bucket" "bucket.journalURLs" "peer-listen" "" "peer-advertise" "" "http" "" "data-dir" "" "disk-budget" "diskGiB"
  "tls-cert" "tls.secretName" "tls-key" "tls.secretName" "tls-client-ca" "tls.clientCAConfigMap" "http-tls" "tls.http"
  "admin-user" "sasl.adminUser" "admin-password" "sasl.adminSecretName" "admin-password-file" "sasl.adminSecretName"
  "acls" "acls.enabled" "super-user" "acls.superUsers" "zone-from-node" "zoneSource" "kubernetes-credentials" "zoneSource" }}
{{- range $v.extraEnv }}
{{- $flag := trimPrefix "VARVE_" .name | lower | replace "_" "-" }}
{{- if and (hasPrefix "VARVE_" .name) (hasKey $owners $flag) }}
extraEnv has {{ .name }}, which the chart sets{{ with get $owners $flag }}: use {{ . }}{{ end }}
{{- end }}
{{- end }}
{{- range $name, $_ := $v.flags }}
{{- if not (regexMatch "^[a-z][a-z0-9-]*$" $name) }}
flags has {{ toJson $name }}: write a flag's name without its dashes, such as log-format
{{- else if hasKey $owners $name }}
flags.{{ $name }} is set by the chart{{ with get $owners $name }}: use {{ . }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
