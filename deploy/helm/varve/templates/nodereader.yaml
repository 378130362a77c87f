{{- if eq (include "varve.zoneSource" .) "node" -}}
{{- /* These objects belong to no namespace, so their name has the release's. */}}
{{- $name := printf "%s.%s.node-reader" (include "varve.name" .) .Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "varve.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "varve.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "varve.serviceAccount" . | toJson }}
    namespace: {{ toJson .Release.Namespace }}
{{- end }}
