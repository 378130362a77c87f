{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "varve.serviceAccount" . | toJson }}
  labels: {{- include "varve.labels" . | nindent 4 }}
  annotations: {{ default dict .Values.serviceAccount.annotations | toJson }}
{{- end }}
