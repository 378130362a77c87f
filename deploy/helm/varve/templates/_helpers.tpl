{{/* The name of the Deployment and of the inner Service. It leaves room for "-external". */}}
{{- define "varve.name" -}}
{{- ternary .Release.Name (printf "%s-varve" .Release.Name) (contains "varve" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "varve.selector" -}}
app.kubernetes.io/name: varve
app.kubernetes.io/instance: {{ toJson .Release.Name }}
{{- end }}

{{- define "varve.labels" -}}
{{ include "varve.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "varve.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "varve.name" .) -}}
{{- end }}

{{- define "varve.innerHost" -}}
{{ include "varve.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "varve.protocol" -}}
{{ if .Values.sasl.enabled }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end }}

{{/* Where brokers learn their zone: pod, node or none. From 1.35, Kubernetes copies a node's zone label to its pods. */}}
{{- define "varve.zoneSource" -}}
{{- $source := .Values.zoneSource | default "auto" -}}
{{- if ne $source "auto" -}}
{{ $source }}
{{- else -}}
{{ ternary "pod" "node" (semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version) }}
{{- end -}}
{{- end }}

{{/* How a Service is asked to keep connections in their zone: with a field from 1.31, and before it with an annotation. */}}
{{- define "varve.keepToZone" -}}
{{- if ne (include "varve.zoneSource" .) "none" -}}
{{ ternary "field" "annotation" (semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version) }}
{{- end -}}
{{- end }}

{{/*
One argument, from a list of a flag's name and its value. Kubernetes would expand $(NAME) in it, unless
the dollar is doubled. A number goes through JSON, since Helm would print a million as 1e+06.
*/}}
{{- define "varve.flag" -}}
{{- $value := last . -}}
- {{ printf "--%s=%s" (first .) (ternary $value (toJson $value) (kindIs "string" $value)) | replace "$" "$$" | toJson }}
{{- end }}

{{/* Takes a list of the values under bucket, and then URLs. It joins those with commas, as brokers are given them. */}}
{{- define "varve.bucketURLs" -}}
{{- $bucket := first . -}}
{{- range $i, $url := rest . -}}
{{ if $i }},{{ end }}{{ trim $url }}{{ if $bucket.caConfigMap }}{{ ternary "&" "?" (contains "?" $url) }}ca=/etc/varve/bucket-ca/ca.crt{{ end }}
{{- end }}
{{- end }}

{{/* The size of the data folder's emptyDir, with space for a takeover to exceed the disk budget. */}}
{{- define "varve.dataGiB" -}}
{{ add (int .Values.diskGiB) 4 }}
{{- end }}

{{/*
The broker's resources. The emptyDir and the log count as ephemeral storage: a pod that requests none is the
first to be evicted from a full node, and GKE Autopilot evicts it at 1 GiB.
*/}}
{{- define "varve.resources" -}}
{{- $resources := .Values.resources | default dict | deepCopy -}}
{{- $requests := $resources.requests | default dict -}}
{{- if not (or (hasKey $requests "ephemeral-storage") (hasKey ($resources.limits | default dict) "ephemeral-storage")) -}}
{{- $size := printf "%dGi" (add (include "varve.dataGiB" . | int) 1) -}}
{{- $_ := set $resources "requests" (set $requests "ephemeral-storage" $size) -}}
{{- end -}}
{{ toJson $resources }}
{{- end }}

{{/* The brokers' arguments. */}}
{{- define "varve.args" -}}
{{- $v := .Values -}}
- serve
- --listen={{ include "varve.protocol" . }}://0.0.0.0:9092
{{ include "varve.flag" (list "advertise" (printf "%s:9092" (include "varve.innerHost" .))) }}
{{- if $v.loadBalancer.enabled }}
- --listen={{ include "varve.protocol" . }}://0.0.0.0:9094
{{ include "varve.flag" (list "advertise" (printf "%s:%d" (trim $v.loadBalancer.host) (int $v.loadBalancer.port))) }}
{{- end }}
- --peer-listen=0.0.0.0:9093
{{- /* The brackets suit an address of either family. */}}
- --peer-advertise=[$(POD_IP)]:9093
- --http=0.0.0.0:9180
{{- /* The console answers to the advertised names. These are the inner Service's shorter ones. */}}
{{- $name := include "varve.name" . }}
{{- range list $name (printf "%s.%s" $name .Release.Namespace) (printf "%s.%s.svc" $name .Release.Namespace) }}
{{ include "varve.flag" (list "console-host" .) }}
{{- end }}
{{- if eq (include "varve.zoneSource" .) "node" }}
- --zone-from-node=https://kubernetes.default.svc/api/v1/nodes/$(NODE_NAME)
- --kubernetes-credentials=/etc/varve/kubernetes
{{- end }}
- --data-dir=/var/cache/varve
- --disk-budget={{ int $v.diskGiB }}GiB
{{- if $v.tls.secretName }}
- --tls-cert=/etc/varve/tls/tls.crt
- --tls-key=/etc/varve/tls/tls.key
{{- end }}
{{- if $v.tls.clientCAConfigMap }}
- --tls-client-ca=/etc/varve/client-ca/ca.crt
{{- end }}
{{- if $v.tls.http }}
- --http-tls
{{- end }}
{{- if $v.sasl.adminSecretName }}
{{ include "varve.flag" (list "admin-user" $v.sasl.adminUser) }}
- --admin-password-file=/etc/varve/admin/password
{{- end }}
{{- if $v.acls.enabled }}
- --acls
{{- end }}
{{- range $v.acls.superUsers }}
{{ include "varve.flag" (list "super-user" .) }}
{{- end }}
{{- range $name, $value := $v.flags }}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
{{ include "varve.flag" (list $name .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* The files under /etc/varve: each folder's name, and the source of its volume. */}}
{{- define "varve.files" -}}
{{- $v := .Values -}}
{{- with $v.tls.secretName }}
tls: {secret: {secretName: {{ toJson . }}}}
{{- end }}
{{- with $v.sasl.adminSecretName }}
admin: {secret: {secretName: {{ toJson . }}, items: [{key: {{ toJson $v.sasl.adminSecretKey }}, path: password}]}}
{{- end }}
{{- if eq (include "varve.zoneSource" .) "node" }}
kubernetes:
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- range $folder, $name := dict "client-ca" $v.tls.clientCAConfigMap "bucket-ca" $v.bucket.caConfigMap "postgres-ca" $v.postgres.caConfigMap }}
{{- if $name }}
{{ $folder }}: {configMap: {name: {{ toJson $name }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
{{- end }}
{{- end }}
